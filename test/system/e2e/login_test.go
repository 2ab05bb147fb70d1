package e2e

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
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

// servesWith requires that the login works for a command and for the sidecar, including its
// deliveries. It also requires that the sidecar exits at once without the login.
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

// tempFile writes a temporary file with this name and content, and returns its path.
func tempFile(t *testing.T, name string, content []byte) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	rig.Must(0, os.MkdirAll(filepath.Dir(path), 0o700))(t)
	rig.Must(0, os.WriteFile(path, content, 0o600))(t)
	return path
}

// savedOnWindows adds a byte order mark and CRLF line ends to the content.
func savedOnWindows(content []byte) []byte {
	return []byte("\uFEFF" + strings.ReplaceAll(string(content)+"\n", "\n", "\r\n"))
}

func TestLoginByToken(t *testing.T) {
	t.Parallel()
	r := rig.New(t, func(o *server.Options) { o.Authorization = "secret" }, nats.Token("secret"))
	servesWith(r, []string{"NATS_TOKEN=secret", "NATS_URL=" + r.URL})

	wrong := rig.Run(t, rig.Command(t, nil, "status", "-s", strings.Replace(r.URL, "//", "//hunter2@", 1)))
	rig.Contains(t, wrong.Err, "refused the login")
	if strings.Contains(wrong.Err, "hunter2") {
		t.Fatalf("the error shows the token: %s", wrong.Err)
	}
}

func TestLoginByContextWithAFlagOverridingIt(t *testing.T) {
	t.Parallel()
	r := rig.New(t, func(o *server.Options) {
		o.Username = "user"
		o.Password = "right"
		o.JetStreamDomain = "hub"
	}, nats.UserInfo("user", "right"))
	context := tempFile(t, "nats/context/prod.json",
		fmt.Appendf(nil, `{"url":%q,"user":"user","password":"right","jetstream_domain":"hub"}`, r.URL))
	home := "XDG_CONFIG_HOME=" + strings.TrimSuffix(context, filepath.FromSlash("/nats/context/prod.json"))
	servesWith(r, []string{home}, "--context", "prod")
	rig.Contains(t, r.CLI(1, "status", "--context", tempFile(t, "broken.json", []byte("{,}"))), "the context's file is not plain JSON")
	overridden := rig.Run(t, rig.Command(t, []string{home}, "status", "--context", "prod", "--user", "user", "--password", "wrong"))
	rig.Contains(t, overridden.Err, "refused the login")
}

func TestLoginByNKey(t *testing.T) {
	t.Parallel()
	user := rig.Must(nkeys.CreateUser())(t)
	public := rig.Must(user.PublicKey())(t)
	r := rig.New(t, func(o *server.Options) { o.Nkeys = []*server.NkeyUser{{Nkey: public}} }, nats.Nkey(public, user.Sign))
	servesWith(r, nil, "-s", r.URL, "--nkey", tempFile(t, "user.nk", savedOnWindows(rig.Must(user.Seed())(t))))
}

// underOperator starts a server in operator mode, with an account whose JWT has the limits that
// limit sets. It also returns the JWT and the seed of a user of that account.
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

	resolver := &server.MemAccResolver{}
	claims := jwt.NewAccountClaims(accountID)
	limit(&claims.Limits)
	rig.Must(0, resolver.Store(accountID, rig.Must(claims.Encode(operator))(t)))(t)
	rig.Must(0, resolver.Store(systemID, rig.Must(jwt.NewAccountClaims(systemID).Encode(operator))(t)))(t)
	token = rig.Must(jwt.NewUserClaims(userID).Encode(account))(t)
	seed = rig.Must(user.Seed())(t)

	return rig.New(t, func(o *server.Options) {
		o.TrustedKeys = []string{operatorID}
		o.AccountResolver = resolver
		o.SystemAccount = systemID
	}, nats.UserJWTAndSeed(token, string(seed))), token, seed
}

func TestLoginByCredentials(t *testing.T) {
	t.Parallel()
	r, token, seed := underOperator(t, func(limits *jwt.OperatorLimits) { limits.DiskStorage, limits.MemoryStorage = -1, -1 })
	servesWith(r, nil, "-s", r.URL, "--creds", tempFile(t, "user.creds", savedOnWindows(rig.Must(jwt.FormatUserConfig(token, seed))(t))))
	r.CLI(0, "status", "--jwt", token, "--seed", string(seed))
}

func TestLoginByMutualTLS(t *testing.T) {
	t.Parallel()
	key := rig.Must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))(t)
	template := &x509.Certificate{
		NotAfter:              time.Now().Add(time.Hour),
		IPAddresses:           []net.IP{net.IPv4(127, 0, 0, 1)},
		IsCA:                  true,
		BasicConstraintsValid: true,
		KeyUsage:              x509.KeyUsageCertSign | x509.KeyUsageDigitalSignature,
	}
	certDER := rig.Must(x509.CreateCertificate(rand.Reader, template, template, key.Public(), key))(t)
	certPEM := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certDER})
	keyPEM := pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: rig.Must(x509.MarshalPKCS8PrivateKey(key))(t)})
	pool := x509.NewCertPool()
	pool.AppendCertsFromPEM(certPEM)
	config := &tls.Config{
		Certificates: []tls.Certificate{rig.Must(tls.X509KeyPair(certPEM, keyPEM))(t)},
		RootCAs:      pool,
		ClientCAs:    pool,
		ClientAuth:   tls.RequireAndVerifyClientCert,
	}

	r := rig.New(t, func(o *server.Options) {
		o.TLSConfig = config
		o.TLSTimeout = rig.Timeout.Seconds()
	}, nats.Secure(config.Clone()))
	cert := tempFile(t, "cert.pem", savedOnWindows(certPEM))
	servesWith(r, nil, "-s", r.URL, "--tlsca", cert, "--tlscert", cert, "--tlskey", tempFile(t, "key.pem", savedOnWindows(keyPEM)))

	// A flag supplies the one file that a context lacks.
	context := tempFile(t, "tls.json", fmt.Appendf(nil, `{"ca":%q,"cert":%q}`, cert, "file://"+cert))
	r.CLI(0, "ls", "--context", context, "--tlskey", "data:;base64,"+base64.StdEncoding.EncodeToString(keyPEM))
}

func TestAHugeFileOfCredentialsIsRefused(t *testing.T) {
	r := bare(t)
	rig.Contains(t, r.CLI(1, "status", "--creds", tempFile(t, "wrong.creds", make([]byte, 2<<20))), "wrong.creds is over 1 MiB")
}
