package watch

import (
	"context"
	"encoding/json"
	"os"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/util/cert"
)

// nodeUser begins the user name of a kubelet, and the node's name follows it.
const nodeUser = "system:node:"

// NodeName returns given unless that is "". Otherwise it returns the name in a kubelet's
// credentials, and for any others the host's, which may still change while a machine boots.
func (c *Client) NodeName(ctx context.Context, given string) (string, error) {
	if given != "" {
		return given, nil
	}
	conn, err := c.connection()
	if err != nil {
		return "", err
	}
	if conn.user.Load() == nil {
		user, err := conn.whoAmI(ctx)
		if err != nil {
			return "", err
		}
		conn.user.Store(&user)
	}
	if name, isNode := strings.CutPrefix(*conn.user.Load(), nodeUser); isNode {
		return name, nil
	}
	host, err := os.Hostname()
	return strings.ToLower(host), err // as the kubelet does
}

// whoAmI returns "" for a token if the API server does not tell, as before Kubernetes 1.28.
func (c *connection) whoAmI(ctx context.Context) (string, error) {
	if chain, err := cert.ParseCertsPEM(c.config.CertData); err == nil {
		return chain[0].Subject.CommonName, nil
	}
	ctx, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	answer, err := c.rest.Post().AbsPath("/apis/authentication.k8s.io/v1/selfsubjectreviews").
		SetHeader("Content-Type", runtime.ContentTypeJSON).SetHeader("Accept", runtime.ContentTypeJSON).
		Body([]byte(`{"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}`)).DoRaw(ctx)
	switch {
	case apierrors.IsNotFound(err) || apierrors.IsForbidden(err):
		return "", nil
	case err != nil:
		return "", err
	}
	var review struct {
		Status struct{ UserInfo struct{ Username string } }
	}
	err = json.Unmarshal(answer, &review)
	return review.Status.UserInfo.Username, err
}
