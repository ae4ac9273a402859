package fleet

import (
	"encoding/json"

	"github.com/crishim/crishim/internal/api"
)

// How an agent finds its controller, and proves who it is.
const (
	// The controller that leads writes these two keys into the ConfigMap that ControllerMap names.
	AddressKey     = "address"
	CertificateKey = "certificate"
	// Audience is that of the agent's token. The API server does not take such a token, so the controller cannot misuse it.
	Audience = "crishim-controller"
	// ServerName is the name in the controller's certificate.
	ServerName = "crishim-controller"
	// Path takes a POST of a Request, and answers with a Reply.
	Path = "/v1/deliveries"
)

// ControllerMap names the ConfigMap through which a release's agents find its controller.
func ControllerMap(release string) string { return release + "-controller" }

// MaxDeliveries is how many one Request may have, and MaxDeliveryBytes bounds the JSON of each.
const (
	MaxDeliveries    = 16
	MaxDeliveryBytes = 320 << 10
)

// Delivery is an ending to store or an Event to post. An agent keeps it until the controller says that
// it is written, and offers it again to a controller that does not know it. To take one twice does no harm.
type Delivery struct {
	ID     string      `json:"id"`
	Ending *api.Ending `json:"ending,omitempty"`
	// Before is what the last delivery of the same ending added to its workload's summary.
	Before api.Counts      `json:"before,omitempty"`
	Logs   json.RawMessage `json:"logs,omitempty"`
	Notice *Notice         `json:"notice,omitempty"`
}

// Request is what an agent sends.
type Request struct {
	Health api.Health `json:"health"`
	// Deliveries has the JSON of each Delivery that is offered, and Waiting the IDs of those that were taken before.
	Deliveries []json.RawMessage `json:"deliveries,omitempty"`
	Waiting    []string          `json:"waiting,omitempty"`
}

// Reply has what became of a request's deliveries, by their IDs. One that it leaves out is to be offered again.
type Reply map[string]Progress

// Progress is how far a delivery has come.
type Progress string

// The stages.
const (
	Taken   Progress = "taken"
	Written Progress = "written"
	Dropped Progress = "dropped" // no later try could succeed
)
