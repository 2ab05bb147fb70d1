package connect

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/jsm.go/natscontext"
	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nkeys"
	"go.uber.org/goleak"

	"github.com/nats-delayer/delayer/internal/ops/embedded"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const timeout = 30 * time.Second

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// startServer starts a server, and gives the test an empty directory of contexts.
func startServer(t *testing.T, configure func(*server.Options)) (url string) {
	t.Helper()
	t.Setenv("XDG_CONFIG_HOME", t.TempDir())
	options := embedded.OnLoopback(t.TempDir())
	options.JetStream = false
	configure(options)
	natsServer, err := embedded.Start(options, slog.New(slog.DiscardHandler))
	check(t, err)
	t.Cleanup(natsServer.Stop)
	return natsServer.ClientURL()
}

func requireToken(token string) func(*server.Options) {
	return func(options *server.Options) { options.Authorization = token }
}

// writeConfig writes a file in the test's directory of contexts, and returns its path.
func writeConfig(t *testing.T, name string, content []byte) string {
	t.Helper()
	path := filepath.Join(os.Getenv("XDG_CONFIG_HOME"), "nats", name)
	check(t, os.MkdirAll(filepath.Dir(path), 0o700))
	check(t, os.WriteFile(path, content, 0o600))
	return path
}

type fields map[string]string

func writeContext(t *testing.T, name string, settings fields) string {
	t.Helper()
	content, err := json.Marshal(settings)
	check(t, err)
	return writeConfig(t, "context/"+name+".json", content)
}

func mustConnect(t *testing.T, flags Flags) *Conn {
	t.Helper()
	conn, err := Once(flags, timeout)
	if err != nil {
		t.Fatalf("%+v: %v", flags, err)
	}
	t.Cleanup(conn.Close)
	return conn
}

// mustFail requires an error that contains want, and returns its text.
func mustFail(t *testing.T, flags Flags, want string) string {
	t.Helper()
	conn, err := Once(flags, timeout)
	if err == nil {
		conn.Close()
		t.Fatalf("%+v: connected, want an error with %q", flags, want)
	}
	if !strings.Contains(err.Error(), want) {
		t.Errorf("got %q, want an error with %q", err, want)
	}
	return err.Error()
}

func newSeed(t *testing.T, create func() (nkeys.KeyPair, error)) (seed, public string) {
	t.Helper()
	pair, err := create()
	check(t, err)
	seedBytes, err := pair.Seed()
	check(t, err)
	public, err = pair.PublicKey()
	check(t, err)
	return string(seedBytes), public
}

func TestAContextIsChosenByNameByPathOrBySelection(t *testing.T) {
	url := startServer(t, requireToken("right"))
	writeContext(t, "good", fields{"url": url, "token": "right"})
	writeContext(t, "bad", fields{"url": url, "token": "wrong"})

	writeConfig(t, "context.txt", []byte("good\n"))
	mustConnect(t, Flags{})
	mustFail(t, Flags{Context: "bad"}, "refused the login")
	mustFail(t, Flags{Server: url, Context: "good", NoContext: true}, "refused the login")

	writeConfig(t, "context.txt", []byte("gone\n"))
	mustFail(t, Flags{Server: url}, `unknown context "gone"`)
	mustConnect(t, Flags{Context: "good"})
	mustConnect(t, Flags{Context: writeContext(t, "any..name", fields{"url": url, "token": "right"})})
	mustFail(t, Flags{Server: url, Context: writeConfig(t, "broken.json", []byte("{,}"))}, "not plain JSON at byte 2")
}

func TestFlagsOverrideTheContext(t *testing.T) {
	url := startServer(t, requireToken("right"))
	writeContext(t, "stored", fields{
		"url":              "nats://not a URL",
		"user":             "user",
		"password":         "unused",
		"inbox_prefix":     "stored",
		"jetstream_domain": "hub",
	})
	flags := Flags{Context: "stored", Server: url + " " + url, Login: Login{Token: "right"}}
	conn := mustConnect(t, flags)
	if conn.Opts.InboxPrefix != "stored" || conn.JSDomain != "hub" {
		t.Errorf("got the inbox prefix %q and the domain %q, want the context's", conn.Opts.InboxPrefix, conn.JSDomain)
	}

	flags.Login = Login{User: "right"}
	flags.InboxPrefix = "flag"
	flags.JSAPIPrefix = "api"
	conn = mustConnect(t, flags)
	if conn.Opts.InboxPrefix != "flag" || conn.JSDomain != "" || conn.JSAPIPrefix != "api" {
		t.Errorf("got %q, %q and %q, want only the flags'", conn.Opts.InboxPrefix, conn.JSDomain, conn.JSAPIPrefix)
	}
}

func TestAPasswordAloneLeavesTheContextsLogin(t *testing.T) {
	url := startServer(t, requireToken("right"))
	writeContext(t, "stored", fields{"url": url, "token": "right"})
	mustConnect(t, Flags{Context: "stored", Login: Login{Password: "unused"}})
}

func TestAKeyIsTakenInEachForm(t *testing.T) {
	seed, public := newSeed(t, nkeys.CreateUser)
	url := startServer(t, func(options *server.Options) { options.Nkeys = []*server.NkeyUser{{Nkey: public}} })
	t.Setenv("DELAYER_TEST_SEED", seed)
	path := writeConfig(t, "user.nk", []byte(seed))
	forms := []string{path, "file://" + path, "env://DELAYER_TEST_SEED", natscontext.EncodeDataURI([]byte(seed))}
	for _, form := range forms {
		mustConnect(t, Flags{Server: url, Login: Login{NKey: form}})
		writeContext(t, "stored", fields{"url": url, "nkey": form})
		mustConnect(t, Flags{Context: "stored"})
	}

	utf16 := []byte{0xFF, 0xFE}
	for _, char := range []byte("\r\n  " + seed + "\r\n") {
		utf16 = append(utf16, char, 0)
	}
	mustConnect(t, Flags{Server: url, Login: Login{NKey: writeConfig(t, "utf16.nk", utf16)}})
	mustConnect(t, Flags{Server: url, Login: Login{Seed: seed}})
}

func TestATokenThatResemblesAReferenceIsTakenLiterally(t *testing.T) {
	url := startServer(t, requireToken("file:abc"))
	writeContext(t, "literal", fields{"url": url, "token": "file:abc"})
	mustConnect(t, Flags{Context: "literal"})

	t.Setenv("DELAYER_TEST_TOKEN", "file:abc")
	writeContext(t, "reference", fields{"url": url, "token": "env://DELAYER_TEST_TOKEN"})
	mustConnect(t, Flags{Context: "reference"})
	mustConnect(t, Flags{Server: url, Login: Login{Token: "env://DELAYER_TEST_TOKEN"}})
}

func TestAKeyFileIsReadAgainForEachAttempt(t *testing.T) {
	t.Setenv("XDG_CONFIG_HOME", t.TempDir())
	creds := secretAt("creds", writeConfig(t, "user.creds", []byte("eyJold")))
	writeConfig(t, "user.creds", []byte("eyJnew"))
	if token, err := creds.jwt(); token != "eyJnew" {
		t.Errorf("got %q and %v", token, err)
	}
}

func TestTheConnectionGoesThroughTheSocksProxy(t *testing.T) {
	url := startServer(t, func(*server.Options) {})
	proxy, err := new(net.ListenConfig).Listen(context.Background(), "tcp", "127.0.0.1:0")
	check(t, err)
	defer func() { _ = proxy.Close() }()
	firstByte := make(chan byte, 1)
	go func() {
		defer close(firstByte)
		if conn, err := proxy.Accept(); err == nil {
			greeting := make([]byte, 1)
			_, _ = io.ReadFull(conn, greeting)
			_ = conn.Close()
			firstByte <- greeting[0]
		}
	}()
	mustFail(t, Flags{Server: url, SocksProxy: proxy.Addr().String()}, "cannot reach")
	if version := <-firstByte; version != 5 {
		t.Errorf("the proxy got SOCKS version %d", version)
	}
}

func TestNoErrorShowsASecret(t *testing.T) {
	url := startServer(t, requireToken("right"))
	host := strings.TrimPrefix(url, "nats://")
	accountSeed, _ := newSeed(t, nkeys.CreateAccount)
	const password = "hunter2"
	const credsContent = "-----BEGIN NATS USER JWT-----\n" + password
	writeContext(t, "inline", fields{"url": url, "creds": credsContent})
	writeContext(t, "proxy", fields{"url": url, "socks_proxy": "socks5://user:" + password + "%zz@" + host})

	for _, c := range []struct {
		flags Flags
		want  string
	}{
		{Flags{Server: "nats://" + password + "@" + host}, "refused the login"},
		{Flags{Server: "nats://user:" + password + "%zz@" + host}, "percent-encode"},
		{Flags{Server: "nats://user:" + password + ",x@" + host}, "percent-encode"},
		// The start of this token is taken for the host, so it is the address of the test's server.
		{Flags{Server: "nats://" + host + "/" + password + "@" + host}, "percent-encode"},
		{Flags{Server: url, SocksProxy: "user:" + password + "%zz@" + host}, "--socks-proxy"},
		{Flags{Server: url, Login: Login{Seed: accountSeed}}, "looks like a secret"},
		{Flags{Server: url, Login: Login{Creds: credsContent}}, "looks like a secret"},
		{Flags{Server: url, Login: Login{Creds: "data:" + password}}, "looks like a secret"},
		{Flags{Server: url, Login: Login{Creds: "data:;base64," + password}}, "base64"},
		{Flags{Server: url, Login: Login{JWT: "eyJ" + password, Seed: "SU" + password}}, "contains no user seed"},
		{Flags{Server: url, TLS: TLS{Cert: credsContent, Key: credsContent}}, "looks like a secret"},
		{Flags{Context: "inline"}, "looks like a secret"},
		{Flags{Context: "proxy"}, "percent-encode"},
	} {
		text := mustFail(t, c.flags, c.want)
		if strings.Contains(text, password) || strings.Contains(text, accountSeed) {
			t.Errorf("the error shows the secret: %s", text)
		}
	}

	// An ordinary path is still named.
	missing := filepath.Join(t.TempDir(), "missing.creds")
	mustFail(t, Flags{Server: url, Login: Login{Creds: missing}}, missing)
}

// nats.go reads the seed only once a server greets it. After a start with no server, it passes the error
// straight to the log.
func TestAnErrorFromSigningShowsNoSeed(t *testing.T) {
	accountSeed, _ := newSeed(t, nkeys.CreateAccount)
	_, err := secretOrAt("seed", accountSeed, seedPrefix).sign([]byte("nonce"))
	if err == nil || strings.Contains(err.Error(), accountSeed) {
		t.Errorf("got %v", err)
	}
}

// lineWriter sends each line of a log to a channel.
type lineWriter chan string

func (w lineWriter) Write(line []byte) (int, error) {
	w <- string(line)
	return len(line), nil
}

func TestTheLogAndTheSuggestedFlagsShowNoToken(t *testing.T) {
	url := startServer(t, requireToken("hunter2"))
	flags := Flags{Server: strings.Replace(url, "//", "//hunter2@", 1)}
	lines := make(lineWriter, 10)
	conn, err := Forever(flags, slog.New(slog.NewTextHandler(lines, nil)))
	check(t, err)
	defer conn.Close()
	if line := <-lines; !strings.Contains(line, "msg=connected url="+url) {
		t.Errorf("got %s", line)
	}
	if got := fmt.Sprint(flags.PublicArgs(conn)); got != "[--server="+url+"]" {
		t.Errorf("got %s", got)
	}
}
