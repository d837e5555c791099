package connect_test

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/nats-io/jwt/v2"
	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nkeys"
	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/internal/cli/connect"
	"github.com/sandstate/sandstate/internal/natstest"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func save(t *testing.T, data []byte) string {
	path := filepath.Join(t.TempDir(), "file")
	require.NoError(t, os.WriteFile(path, data, 0o600))
	return path
}

func serve(t *testing.T, o *server.Options) string {
	t.Setenv("XDG_CONFIG_HOME", t.TempDir())
	o.Host, o.Port, o.NoLog, o.NoSigs = "127.0.0.1", natstest.Port(t), true, true
	s := must(server.NewServer(o))
	s.Start()
	t.Cleanup(s.Shutdown)
	require.True(t, s.ReadyForConnections(time.Minute))
	return s.ClientURL()
}

func dials(target connect.Target) error {
	conn, err := target.Dial("test")
	if err == nil {
		conn.Close()
	}
	return err
}

func TestMutualTLSAndAnNKey(t *testing.T) {
	public, private, err := ed25519.GenerateKey(nil)
	require.NoError(t, err)
	self := &x509.Certificate{NotAfter: time.Now().Add(time.Hour), IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}, IsCA: true, BasicConstraintsValid: true}
	cert := save(t, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: must(x509.CreateCertificate(rand.Reader, self, self, public, private))}))
	key := save(t, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: must(x509.MarshalPKCS8PrivateKey(private))}))
	user := must(nkeys.CreateUser())
	url := serve(t, &server.Options{
		TLSConfig: must(server.GenTLSConfig(&server.TLSConfigOpts{CertFile: cert, KeyFile: key, CaFile: cert, Verify: true})),
		TLSVerify: true, TLSTimeout: 60, TLSHandshakeFirst: true, Nkeys: []*server.NkeyUser{{Nkey: must(user.PublicKey())}},
	})
	whole := connect.Target{Server: url, Cert: cert, Key: key, CA: cert, TLSFirst: true, NKey: save(t, must(user.Seed()))}
	require.NoError(t, dials(whole))
	stranger, distrustful, anonymous := whole, whole, whole
	stranger.NKey, distrustful.CA, anonymous.Cert, anonymous.Key = save(t, must(must(nkeys.CreateUser()).Seed())), "", "", ""
	require.ErrorContains(t, dials(stranger), "refused the login")
	require.ErrorContains(t, dials(distrustful), "certificate")
	require.Error(t, dials(anonymous))
	t.Setenv("NATS_CREDS", "another.creds")
	require.NoError(t, dials(whole), "a flag comes before a variable")
}

func TestACredentialsFile(t *testing.T) {
	operator, account, user := must(nkeys.CreateOperator()), must(nkeys.CreateAccount()), must(nkeys.CreateUser())
	resolver := &server.MemAccResolver{}
	require.NoError(t, resolver.Store(must(account.PublicKey()), must(jwt.NewAccountClaims(must(account.PublicKey())).Encode(operator))))
	url := serve(t, &server.Options{TrustedKeys: []string{must(operator.PublicKey())}, AccountResolver: resolver})
	creds := must(jwt.FormatUserConfig(must(jwt.NewUserClaims(must(user.PublicKey())).Encode(account)), must(user.Seed())))
	require.NoError(t, dials(connect.Target{Server: url, Creds: save(t, creds)}))
	require.ErrorContains(t, dials(connect.Target{Server: url}), "refused the login")
}
