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
	"os"
	"slices"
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

// IssueCertificate writes a certificate and key for the kubelet's identity into
// one file, as the kubelet does when it rotates them.
func (n *Node) IssueCertificate(file string, lifetime time.Duration) error {
	issued, err := issue(n.ca, lifetime, &x509.Certificate{
		Subject:  pkix.Name{CommonName: "system:node:node", Organization: []string{"system:nodes"}},
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	})
	if err != nil {
		return err
	}
	return os.WriteFile(n.File(file), slices.Concat(issued.certificatePEM, issued.keyPEM), 0o600)
}
