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

var helps sync.Map

func help(t *testing.T, command ...string) string {
	key := strings.Join(command, " ")
	if text, ok := helps.Load(key); ok {
		return text.(string)
	}
	text := rig.Run(t, rig.Command(t, nil, slices.Concat(command, []string{"--help"})...)).Out
	helps.Store(key, text)
	return text
}

func subcommands(help string) (names []string) {
	_, list, _ := strings.Cut(help, "Available Commands:\n")
	list, _, _ = strings.Cut(list, "\n\n")
	for line := range strings.Lines(list) {
		names = append(names, strings.Fields(line)[0])
	}
	return names
}

// defaultAddresses sets the variable of each flag whose default is an address to that address.
func defaultAddresses(t *testing.T) (variables []string) {
	address, variable := regexp.MustCompile(`\(default "?((?:\w+://)?127\.0\.0\.1:\d+)`), regexp.MustCompile(`\[\$(\w+)\]`)
	for _, command := range subcommands(help(t)) {
		for line := range strings.Lines(help(t, command)) {
			if value, name := address.FindStringSubmatch(line), variable.FindStringSubmatch(line); value != nil && name != nil {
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

// checkNames finds the commands, flags and targets in a call that do not exist.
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

func checkDelayer(t *testing.T, words []string) error {
	var command []string
	for i, word := range words {
		text := help(t, command...)
		switch flag, known := flagWord.FindString(word), subcommands(text); {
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
		if span, _, _ := strings.Cut(p.plain(node), " | "); strings.Contains(strings.TrimSpace(span), " ") {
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
	const text = "`delayer dead list` `delayer ls --tag a`\n\n<!-- test: skip why -->\n\n    sudo bin/delayer serve --embed && make dits\n"
	rig.Equal(t, "the findings", fmt.Sprint(checkPageNames(t, parsePage("page.md", []byte(text)))),
		"delayer serve has no flag --embed\nmake has no target dits\ndelayer has no command dead list")
}
