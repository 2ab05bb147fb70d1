package ship

import (
	"flag"
	"net/http"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"go.yaml.in/yaml/v3"

	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/test/internal/rig"
)

const (
	token = "open-sesame"
	// protectedRoute is a route that needs the token.
	protectedRoute = "/reconfigure/0?dry_run=true"
)

// statusOf makes an HTTP request, and returns the status code of the response.
func statusOf(t *testing.T, method, address, path, token string) int {
	t.Helper()
	request := rig.Must(http.NewRequestWithContext(t.Context(), method, "http://"+address+path, nil))(t)
	request.Close = true
	if token != "" {
		request.Header.Set("Authorization", "Bearer "+token)
	}
	response := rig.Must(http.DefaultClient.Do(request))(t)
	_ = response.Body.Close()
	return response.StatusCode
}

func expectToken(t *testing.T, address string) {
	t.Helper()
	rig.Equal(t, "with no token", statusOf(t, "POST", address, protectedRoute, ""), http.StatusUnauthorized)
	rig.Equal(t, "with the token", statusOf(t, "POST", address, protectedRoute, token), http.StatusOK)
}

func TestTheCommandsOfTheContainerFilesWork(t *testing.T) {
	t.Parallel()
	built := buildImage(t, map[string]string{"VERSION": "v" + taggedVersion})
	expectVersion(t, built.root+built.entrypoint[0], taggedVersion)
	rig.Equal(t, "the default command", strings.Join(built.cmd, " "), "serve")
	t.Run("Compose", func(t *testing.T) { runCompose(t, built) })
	t.Run("StatefulSet", func(t *testing.T) { runStatefulSet(t, built) })
}

// durableServer returns the options that a command line gives nats-server. It requires that they
// survive a reboot and a power loss.
func durableServer(t *testing.T, args ...string) *server.Options {
	t.Helper()
	flags := flag.NewFlagSet("nats-server", flag.ContinueOnError)
	options := rig.Must(server.ConfigureOptions(flags, args, nil, nil, nil))(t)
	rig.Equal(t, "whether JetStream is on", options.JetStream, true)
	rig.Equal(t, "whether the server syncs before it acknowledges", options.SyncAlways, true)
	rig.Equal(t, "whether the server has a store_dir", options.StoreDir != "", true)
	return options
}

func TestTheShippedServerConfigSurvivesARebootAndAPowerLoss(t *testing.T) {
	t.Parallel()
	durableServer(t, "-c", checkout+"/deploy/nats-server.conf")
}

func runCompose(t *testing.T, built image) {
	var file struct {
		Services map[string]struct {
			Command, Ports, Volumes []string
			Environment             map[string]string
			Healthcheck             struct{ Test []string }
		}
	}
	rig.Must(0, yaml.Unmarshal(rig.Must(os.ReadFile(checkout+"/deploy/compose.yaml"))(t), &file))(t)
	nats := file.Services["nats"]
	onHost, mounted, _ := strings.Cut(nats.Volumes[1], ":")
	inContainer, _, _ := strings.Cut(mounted, ":")
	nats.Command[slices.Index(nats.Command, inContainer)] = checkout + "/deploy/" + onHost
	given := durableServer(t, nats.Command...)
	rig.Equal(t, "the volume of the store", nats.Volumes[0], "jetstream:"+given.StoreDir)
	r := rig.New(t, func(options *server.Options) { options.JetStream = given.JetStream })

	service := file.Services["delayer"]
	address := rig.FreeAddress(t)
	rig.Equal(t, "the published port", service.Ports[0], "127.0.0.1:7420:"+built.port)
	var env []string
	for name, value := range service.Environment {
		if strings.HasPrefix(value, "${") {
			value = token
		}
		env = append(env, name+"="+value)
	}
	addresses := strings.NewReplacer("nats://nats:4222", r.URL, "0.0.0.0:"+built.port, address)
	healthCheck := func() int {
		return rig.Run(t, built.container(t, addresses, env, service.Healthcheck.Test[1:])).Exit
	}
	rig.Equal(t, "the health check's status with no sidecar", healthCheck(), 1)
	rig.Spawn(t, built.container(t, addresses, env, slices.Concat(built.entrypoint, service.Command))).AwaitLog("dispatching")
	r.Eventually("the health check passes", func() bool { return healthCheck() == 0 })
	expectToken(t, address)
}

type probe struct {
	HTTPGet struct{ Path, Port string } `yaml:"httpGet"`
}

type podContainer struct {
	Args  []string
	Env   []struct{ Name, Value string }
	Ports []struct {
		Name   string
		Number string `yaml:"containerPort"`
	}
	Liveness  probe `yaml:"livenessProbe"`
	Readiness probe `yaml:"readinessProbe"`
}

func readStatefulSet(t *testing.T) (name string, replicas int, container podContainer) {
	var object struct {
		Kind     string
		Metadata struct{ Name string }
		Spec     struct {
			Replicas int
			Template struct {
				Spec struct{ Containers []podContainer }
			}
		}
	}
	objects := yaml.NewDecoder(strings.NewReader(workDir{t: t, dir: checkout}.read("deploy/kubernetes/delayer.yaml")))
	for object.Kind != "StatefulSet" {
		rig.Must(0, objects.Decode(&object))(t)
	}
	return object.Metadata.Name, object.Spec.Replicas, object.Spec.Template.Spec.Containers[0]
}

func runStatefulSet(t *testing.T, built image) {
	name, replicas, container := readStatefulSet(t)
	rig.Equal(t, "the port", container.Ports[0].Number, built.port)
	r := rig.New(t, nil)
	start := func(ordinal int) *rig.Process {
		env := []string{"HOSTNAME=" + name + "-" + strconv.Itoa(ordinal)}
		for _, variable := range container.Env {
			if variable.Value == "" { // the value comes from the Secret
				variable.Value = token
			}
			env = append(env, variable.Name+"="+variable.Value)
		}
		address := rig.FreeAddress(t)
		addresses := strings.NewReplacer("nats://nats:4222", r.URL, "0.0.0.0:"+built.port, address)
		pod := rig.Spawn(t, built.container(t, addresses, env, slices.Concat(built.entrypoint, container.Args)))
		pod.AwaitLog("dispatching")
		rig.Contains(t, pod.AwaitLog("holding"), `"index":"`+strconv.Itoa(ordinal)+`"`)
		for _, p := range []probe{container.Liveness, container.Readiness} {
			rig.Equal(t, "a probe's port", p.HTTPGet.Port, container.Ports[0].Name)
			r.Eventually(p.HTTPGet.Path+" is 200", func() bool {
				return statusOf(t, "GET", address, p.HTTPGet.Path, "") == http.StatusOK
			})
		}
		if ordinal == 0 {
			expectToken(t, address)
		}
		return pod
	}
	stop := func(pod *rig.Process) {
		pod.Signal(syscall.SIGTERM)
		rig.Equal(t, "the exit status", pod.Exit(), 0)
	}
	// Pods start in any order, and a rolling update goes from the last to the first.
	pods := make([]*rig.Process, replicas)
	for ordinal := range slices.Backward(pods) {
		pods[ordinal] = start(ordinal)
	}
	for ordinal, pod := range slices.Backward(pods) {
		stop(pod)
		pods[ordinal] = start(ordinal)
	}
	stop(pods[replicas-1])
	r.AwaitStatus("the instance count has gone down by one", func(status api.StatusReply) bool {
		return status.InstanceCount == replicas-1 && len(status.Vacant) == 0
	})
}
