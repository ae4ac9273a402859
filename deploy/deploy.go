// Package deploy gives the installer the systemd units that the packages carry.
package deploy

import _ "embed"

// Service is crishim.service.
//
//go:embed systemd/crishim.service
var Service string

// Socket is crishim.socket.
//
//go:embed systemd/crishim.socket
var Socket string
