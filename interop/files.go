package main

// The folder in which the suite and all its programs run: a certificate, and the bodies.

import (
	"cmp"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/binary"
	"encoding/pem"
	"fmt"
	seeded "math/rand/v2"
	"net"
	"os"
	"time"
)

type body struct {
	content []byte
	sum     string
}

const grpcMessage = "www/grpc"

var (
	folder      string
	files       = map[string]body{}
	certificate tls.Certificate
)

func file(size int) string { return fmt.Sprintf("www/%d", size) }

func checksum(content []byte) string { return fmt.Sprintf("%x", sha256.Sum256(content)) }

func enterFolder() (err error) {
	if folder, err = os.MkdirTemp("", "interop"); err != nil {
		return err
	}
	// Under root, nginx's workers run as another user.
	if err := cmp.Or(os.Chmod(folder, 0o755), os.Chdir(folder), os.Mkdir("www", 0o755)); err != nil {
		return err
	}
	noise := make([]byte, huge)
	seeded.NewChaCha8([32]byte{}).Read(noise)
	contents := map[string][]byte{
		grpcMessage: append(binary.BigEndian.AppendUint32([]byte{0}, 1_000_000), noise[:1_000_000]...),
	}
	for _, size := range append(edgeSizes, 100_000, 1_000_000, huge) {
		contents[file(size)] = noise[huge-size:]
	}
	for name, content := range contents {
		files[name] = body{content, checksum(content)}
		if err := os.WriteFile(name, content, 0o644); err != nil {
			return err
		}
	}
	return makeCertificate()
}

func makeCertificate() error {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return err
	}
	template := &x509.Certificate{
		Subject:     pkix.Name{CommonName: "interop"},
		IPAddresses: []net.IP{{127, 0, 0, 1}},
		NotBefore:   time.Now().Add(-time.Hour),
		NotAfter:    time.Now().Add(time.Hour),
	}
	cert, certErr := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	secret, keyErr := x509.MarshalPKCS8PrivateKey(key)
	certPEM := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert})
	keyPEM := pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: secret})
	certificate, err = tls.X509KeyPair(certPEM, keyPEM)
	return cmp.Or(certErr, keyErr, err, os.WriteFile("cert.pem", certPEM, 0o644), os.WriteFile("key.pem", keyPEM, 0o600))
}

// tlsConfig serves for either side.
func tlsConfig() *tls.Config {
	roots := x509.NewCertPool()
	roots.AddCert(certificate.Leaf)
	return &tls.Config{Certificates: []tls.Certificate{certificate}, RootCAs: roots}
}
