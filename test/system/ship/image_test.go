package ship

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/nats-delayer/delayer/test/internal/rig"
)

// image is the result of the Dockerfile: its files, in a directory, and its settings.
type image struct {
	root, port           string
	env, entrypoint, cmd []string
}

// buildImage carries out the Dockerfile's instructions without a Docker engine. The build stage runs
// on this machine, in a copy of the source that has no .git directory.
func buildImage(t *testing.T, arguments map[string]string) image {
	needLinux(t)
	stage := copySource(t).with("TARGETARCH=")
	workdir := ""
	arguments["TARGETARCH"] = runtime.GOARCH
	built := image{root: t.TempDir()}
	for line := range strings.Lines(stage.read("Dockerfile")) {
		instruction, rest, _ := strings.Cut(strings.TrimSpace(line), " ")
		switch instruction {
		case "", "#", "FROM", "USER":
		case "WORKDIR":
			workdir = rest
			if built.hasFiles(t) {
				rig.Must(os.Stat(built.root + rest))(t)
			}
		case "ARG":
			stage.env = append(stage.env, rest+"="+arguments[rest])
		case "RUN":
			stage.run("sh", "-c", rest)
		case "COPY":
			if strings.HasPrefix(rest, "--from=") {
				built.copyFrom(stage, workdir, strings.Fields(rest))
			}
		case "ENV":
			built.env = append(built.env, rest)
		case "EXPOSE":
			built.port = rest
		case "ENTRYPOINT":
			rig.Must(0, json.Unmarshal([]byte(rest), &built.entrypoint))(t)
		case "CMD":
			rig.Must(0, json.Unmarshal([]byte(rest), &built.cmd))(t)
		default:
			t.Fatalf("this test cannot follow the Dockerfile's %s", instruction)
		}
	}
	return built
}

func (i image) hasFiles(t *testing.T) bool { return len(rig.Must(os.ReadDir(i.root))(t)) > 0 }

// copyFrom carries out a COPY from the build stage. It skips the files of that stage's base image.
func (i image) copyFrom(stage workDir, workdir string, words []string) {
	target := filepath.Join(i.root, words[len(words)-1])
	rig.Must(0, os.MkdirAll(target, 0o755))(stage.t)
	for _, word := range words[:len(words)-1] {
		if name, ours := strings.CutPrefix(word, workdir+"/"); ours {
			if strings.HasSuffix(name, "/") {
				name += "."
			}
			stage.run("cp", "-R", name, target)
		}
	}
}

// container returns a command that runs as it would in the image. It has the image's variables and
// then the given ones, with each address replaced by a loopback address of the test.
func (i image) container(t *testing.T, addresses *strings.Replacer, env, command []string) *exec.Cmd {
	cmd := isolated(t, slices.Concat(i.env, env), i.root+command[0], command[1:]...)
	for n, variable := range cmd.Env {
		cmd.Env[n] = addresses.Replace(variable)
		if strings.HasPrefix(variable, "NATS_URL=") || strings.HasPrefix(variable, "DELAYER_HTTP=") {
			rig.Contains(t, cmd.Env[n], "127.0.0.1:")
		}
	}
	return cmd
}
