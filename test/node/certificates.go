//go:build linux

package node

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"net"
	"time"
)

// authority is a certificate with its key.
type authority struct {
	certificate            *x509.Certificate
	key                    *ecdsa.PrivateKey
	certificatePEM, keyPEM []byte
}

func newAuthority() (*authority, error) {
	return issue(nil, 48*time.Hour, &x509.Certificate{
		Subject: pkix.Name{CommonName: "test node"}, IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
	})
}

// issue signs template with parent, or with itself if that is nil.
func issue(parent *authority, lifetime time.Duration, template *x509.Certificate) (*authority, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	template.NotBefore, template.NotAfter = time.Now().Add(-time.Minute), time.Now().Add(lifetime)
	if parent == nil {
		parent = &authority{certificate: template, key: key}
	}
	der, signErr := x509.CreateCertificate(rand.Reader, template, parent.certificate, key.Public(), parent.key)
	certificate, parseErr := x509.ParseCertificate(der)
	keyDER, keyErr := x509.MarshalECPrivateKey(key)
	return &authority{
		certificate, key,
		pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}), pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: keyDER}),
	}, errors.Join(signErr, parseErr, keyErr)
}

// client issues a certificate for a user of the API server.
func (a *authority) client(lifetime time.Duration, user string, groups ...string) (*authority, error) {
	return issue(a, lifetime, &x509.Certificate{
		Subject:  pkix.Name{CommonName: user, Organization: groups},
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	})
}

// server issues a certificate for a server at those addresses.
func (a *authority) server(addresses ...string) (*authority, error) {
	template := &x509.Certificate{
		Subject:  pkix.Name{CommonName: addresses[0]},
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
	for _, address := range addresses {
		template.IPAddresses = append(template.IPAddresses, net.ParseIP(address))
	}
	return issue(a, 24*time.Hour, template)
}

// bundle is the certificate and then its key.
func (a *authority) bundle() string { return string(a.certificatePEM) + string(a.keyPEM) }

// IssueCertificate writes a certificate and key for the kubelet's identity into
// one file, as the kubelet does when it rotates them.
func (n *Node) IssueCertificate(file string, lifetime time.Duration) error {
	issued, err := n.ca.client(lifetime, "system:node:"+n.Hostname, "system:nodes")
	if err != nil {
		return err
	}
	return n.write(map[string]string{file: issued.bundle()})
}
