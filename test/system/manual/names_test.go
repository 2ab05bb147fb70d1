package manual

import (
	"errors"
	"fmt"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/yuin/goldmark/ast"

	"github.com/nats-delayer/delayer/test/internal/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }

// helps caches the help of each command.
var helps sync.Map

var (
	// helpContinuation matches a line break at which the help has wrapped a row.
	helpContinuation = regexp.MustCompile(`\n {8,}`)
	// commandSection matches a section of the help that lists commands, and captures its rows.
	commandSection = regexp.MustCompile(`(?m)^\S.* Commands:\n((?:  .*\n)+)`)
)

// help returns what "delayer COMMAND --help" prints, with each wrapped row joined into one line.
func help(t *testing.T, command ...string) string {
	key := strings.Join(command, " ")
	if text, ok := helps.Load(key); ok {
		return text.(string)
	}
	text := rig.Run(t, rig.Command(t, nil, slices.Concat(command, []string{"--help"})...)).Out
	text = helpContinuation.ReplaceAllString(text, " ")
	helps.Store(key, text)
	return text
}

// subcommands returns the commands that a help text lists, from all of its groups.
func subcommands(help string) (names []string) {
	for _, section := range commandSection.FindAllStringSubmatch(help, -1) {
		for row := range strings.Lines(section[1]) {
			names = append(names, strings.Fields(row)[0])
		}
	}
	return names
}

// defaultAddresses returns VARIABLE=address for each flag whose default is a loopback address.
func defaultAddresses(t *testing.T) (variables []string) {
	address := regexp.MustCompile(`\(default "?((?:\w+://)?127\.0\.0\.1:\d+)`)
	variable := regexp.MustCompile(`\[\$(\w+)\]`)
	for _, command := range subcommands(help(t)) {
		for line := range strings.Lines(help(t, command)) {
			value := address.FindStringSubmatch(line)
			name := variable.FindStringSubmatch(line)
			if value != nil && name != nil {
				variables = append(variables, name[1]+"="+value[1])
			}
		}
	}
	slices.Sort(variables)
	rig.Contains(t, strings.Join(variables, " "), "NATS_URL=", "DELAYER_HTTP=", "DELAYER_LISTEN=")
	return slices.Compact(variables)
}

var (
	flagWord    = regexp.MustCompile(`^(--[a-z][\w-]*|-[A-Za-z])`)
	commandWord = regexp.MustCompile(`^[a-z][a-z-]*$`)
)

// checkNames reports the first subcommand, flag or make target in a command that does not exist.
func checkNames(t *testing.T, words []string) error {
	if words[0] == "sudo" {
		words = words[1:]
	}
	switch path.Base(words[0]) {
	case "delayer":
		return checkDelayer(t, words[1:])
	case "make":
		makefile := string(rig.Must(os.ReadFile(checkout + "/Makefile"))(t))
		for _, target := range words[1:] {
			if !commandWord.MatchString(target) {
				break
			}
			if !strings.Contains(makefile, "\n"+target+":") {
				return fmt.Errorf("make has no target %s", target)
			}
		}
	}
	return nil
}

// checkDelayer looks up each argument of a delayer command in the help.
func checkDelayer(t *testing.T, words []string) error {
	var command []string
	for i, word := range words {
		text := help(t, command...)
		flag := flagWord.FindString(word)
		known := subcommands(text)
		switch {
		case flag != "" && !regexp.MustCompile(`(?m)^ +(-\w, )?`+flag+`[ ,]`).MatchString(text):
			return fmt.Errorf("delayer %s has no flag %s", strings.Join(command, " "), flag)
		case slices.Contains(known, word):
			command = append(command, word)
		case i == len(command) && known != nil && commandWord.MatchString(word):
			return fmt.Errorf("delayer has no command %s", strings.Join(append(command, word), " "))
		}
	}
	return nil
}

// checkPageNames checks the page's commands that do not run: skipped commands, and code spans.
func checkPageNames(t *testing.T, p page) error {
	steps, err := p.steps()
	for _, s := range steps {
		for _, words := range s.calls {
			if s.skip {
				err = errors.Join(err, checkNames(t, words))
			}
		}
	}
	for _, node := range nodes(p.root) {
		if node.Kind() != ast.KindCodeSpan {
			continue
		}
		span, _, _ := strings.Cut(p.plain(node), " | ")
		if strings.Contains(strings.TrimSpace(span), " ") {
			err = errors.Join(err, checkNames(t, strings.Fields(span)))
		}
	}
	return err
}

func TestEachCommandAndFlagThatIsNotRunExists(t *testing.T) {
	eachPage(t, func(t *testing.T, p page) {
		if err := checkPageNames(t, p); err != nil {
			t.Fatal(err)
		}
	})
}

func TestANameThatDoesNotExistIsFound(t *testing.T) {
	t.Parallel()
	const text = "`delayer dead list` `delayer ls --tag a`\n\n<!-- test: skip why -->\n\n" +
		"    sudo bin/delayer serve --embed && make dits\n"
	rig.Equal(t, "the findings", fmt.Sprint(checkPageNames(t, parsePage("page.md", []byte(text)))),
		"delayer serve has no flag --embed\nmake has no target dits\ndelayer has no command dead list")
}
