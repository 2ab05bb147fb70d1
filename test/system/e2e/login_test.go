package e2e

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/jwt/v2"
	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nkeys"

	"github.com/nats-delayer/delayer/test/internal/rig"
)

// servesWith requires that the login works for the sidecar, deliveries included, and for a command,
// and that without it the sidecar gives up at once.
func servesWith(r *rig.Rig, env []string, login ...string) {
	t := r.T
	t.Helper()
	refused := rig.Run(t, rig.Command(t, nil, "serve", "--http", "off", "-s", r.URL))
	rig.Equal(t, "exit status without a login", refused.Exit, 1)

	rig.Spawn(t, rig.Command(t, env, append([]string{"serve", "--http", "off"}, login...)...)).AwaitLog("msg=dispatching")
	inbox := r.Listen("a")
	result := rig.Run(t, rig.Command(t, env, append([]string{"pub", "a", "hello", "--in", "0s"}, login...)...))
	rig.Equal(t, "pub", result.Err, "")
	inbox.Expect("hello")
}

func fileOf(t *testing.T, name string, content []byte) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	rig.Must(0, os.MkdirAll(filepath.Dir(path), 0o700))(t)
	rig.Must(0, os.WriteFile(path, content, 0o600))(t)
	return path
}

// savedOnWindows has a byte order mark and CRLF.
func savedOnWindows(content []byte) []byte {
	return []byte("\uFEFF" + strings.ReplaceAll(string(content)+"\n", "\n", "\r\n"))
}

func TestLoginByToken(t *testing.T) {
	t.Parallel()
	r := rig.New(t, func(o *server.Options) { o.Authorization = "secret" }, nats.Token("secret"))
	servesWith(r, []string{"NATS_TOKEN=secret", "NATS_URL=" + r.URL})

	wrong := rig.Run(t, rig.Command(t, nil, "status", "-s", strings.Replace(r.URL, "//", "//hunter2@", 1)))
	if rig.Contains(t, wrong.Err, "refused the login"); strings.Contains(wrong.Err, "hunter2") {
		t.Fatalf("the error shows the token: %s", wrong.Err)
	}
}

func TestLoginByContextWithAFlagOverridingIt(t *testing.T) {
	t.Parallel()
	r := rig.New(t, func(o *server.Options) { o.Username, o.Password, o.JetStreamDomain = "user", "right", "hub" }, nats.UserInfo("user", "right"))
	context := fileOf(t, "nats/context/prod.json", fmt.Appendf(nil, `{"url":%q,"user":"user","password":"right","jetstream_domain":"hub"}`, r.URL))
	home := "XDG_CONFIG_HOME=" + strings.TrimSuffix(context, filepath.FromSlash("/nats/context/prod.json"))
	servesWith(r, []string{home}, "--context", "prod")
	rig.Contains(t, r.CLI(1, "status", "--context", fileOf(t, "broken.json", []byte("{,}"))), "the context's file is not plain JSON")
	rig.Contains(t, rig.Run(t, rig.Command(t, []string{home}, "status", "--context", "prod", "--user", "user", "--password", "wrong")).Err, "refused the login")
}

func TestLoginByNKey(t *testing.T) {
	t.Parallel()
	user := rig.Must(nkeys.CreateUser())(t)
	public := rig.Must(user.PublicKey())(t)
	r := rig.New(t, func(o *server.Options) { o.Nkeys = []*server.NkeyUser{{Nkey: public}} }, nats.Nkey(public, user.Sign))
	servesWith(r, nil, "-s", r.URL, "--nkey", fileOf(t, "user.nk", savedOnWindows(rig.Must(user.Seed())(t))))
}

// underOperator is a server that trusts an operator, and a user of an account whose JWT has these limits.
func underOperator(t *testing.T, limit func(*jwt.OperatorLimits)) (r *rig.Rig, token string, seed []byte) {
	t.Helper()
	pair := func(create func() (nkeys.KeyPair, error)) (nkeys.KeyPair, string) {
		key := rig.Must(create())(t)
		return key, rig.Must(key.PublicKey())(t)
	}
	operator, operatorID := pair(nkeys.CreateOperator)
	account, accountID := pair(nkeys.CreateAccount)
	_, systemID := pair(nkeys.CreateAccount)
	user, userID := pair(nkeys.CreateUser)

	resolver, claims := &server.MemAccResolver{}, jwt.NewAccountClaims(accountID)
	limit(&claims.Limits)
	rig.Must(0, resolver.Store(accountID, rig.Must(claims.Encode(operator))(t)))(t)
	rig.Must(0, resolver.Store(systemID, rig.Must(jwt.NewAccountClaims(systemID).Encode(operator))(t)))(t)
	token, seed = rig.Must(jwt.NewUserClaims(userID).Encode(account))(t), rig.Must(user.Seed())(t)

	return rig.New(t, func(o *server.Options) {
		o.TrustedKeys, o.AccountResolver, o.SystemAccount = []string{operatorID}, resolver, systemID
	}, nats.UserJWTAndSeed(token, string(seed))), token, seed
}

func TestLoginByCredentials(t *testing.T) {
	t.Parallel()
	r, token, seed := underOperator(t, func(limits *jwt.OperatorLimits) { limits.DiskStorage, limits.MemoryStorage = -1, -1 })
	servesWith(r, nil, "-s", r.URL, "--creds", fileOf(t, "user.creds", savedOnWindows(rig.Must(jwt.FormatUserConfig(token, seed))(t))))
	r.CLI(0, "status", "--jwt", token, "--seed", string(seed))
}

func TestLoginByMutualTLS(t *testing.T) {
	t.Parallel()
	key := rig.Must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))(t)
	template := &x509.Certificate{
		NotAfter: time.Now().Add(time.Hour), IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}, IsCA: true, BasicConstraintsValid: true,
		KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageDigitalSignature,
	}
	certPEM := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: rig.Must(x509.CreateCertificate(rand.Reader, template, template, key.Public(), key))(t)})
	keyPEM := pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: rig.Must(x509.MarshalPKCS8PrivateKey(key))(t)})
	pool := x509.NewCertPool()
	pool.AppendCertsFromPEM(certPEM)
	config := &tls.Config{
		Certificates: []tls.Certificate{rig.Must(tls.X509KeyPair(certPEM, keyPEM))(t)},
		RootCAs:      pool, ClientCAs: pool, ClientAuth: tls.RequireAndVerifyClientCert,
	}

	r := rig.New(t, func(o *server.Options) { o.TLSConfig, o.TLSTimeout = config, rig.Patience.Seconds() }, nats.Secure(config.Clone()))
	cert := fileOf(t, "cert.pem", savedOnWindows(certPEM))
	servesWith(r, nil, "-s", r.URL, "--tlsca", cert, "--tlscert", cert, "--tlskey", fileOf(t, "key.pem", savedOnWindows(keyPEM)))
}

func TestAHugeFileOfCredentialsIsRefused(t *testing.T) {
	r := bare(t)
	rig.Contains(t, r.CLI(1, "status", "--creds", fileOf(t, "wrong.creds", make([]byte, 2<<20))), "wrong.creds is over 1 MiB")
}
