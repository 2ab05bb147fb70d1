package fuzz

import (
	"go/ast"
	"go/constant"
	"go/parser"
	"go/token"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"
)

// stated lists the constants whose values each row of docs/reference/limits.md must give. The key is the
// beginning of the row.
var stated = map[string]string{
	"A message with":               "jetstream.headroom",
	"A target":                     "internal/wire/names.MaxTargetBytes",
	"Tags on":                      "internal/wire/header.MaxTags",
	"An ID":                        "internal/wire/header.MaxNameBytes internal/wire/header.maxSeriesIDBytes",
	"A due time":                   "internal/wire/header.horizon internal/wire/header.maxValueBytes",
	"A cron":                       "internal/wire/header.maxCronBytes internal/wire/header.minInterval",
	"A stored page":                "internal/wire/codec.maxPlainBytes",
	"Open requests":                "sidecar/internal/request.maxRequests",
	"[Costly requests]":            "sidecar/internal/request.maxCostly sidecar/internal/request.maxCostlyRunning",
	"A costly request's":           "sidecar/internal/request.turnTimeout",
	"A page of `list` ":            "internal/wire/api.MaxPage",
	"Rows of":                      "cmd/delayer.maxRows",
	"Runs in":                      "internal/wire/header.MaxRuns",
	"Paused":                       "tracker.maxPauses",
	"Requests that wait":           "sidecar/internal/service.maxHeldRequests sidecar/internal/request.Timeout",
	"Results kept":                 "sidecar/internal/service.tokensPerGeneration sidecar/internal/service.generationAge",
	"Unanswered":                   "client.maxAsync",
	"`--name`":                     "internal/wire/names.maxPrefixBytes",
	"Patterns in":                  "sidecar.maxPatterns",
	"Sources":                      "internal/wire/source.maxSources internal/wire/source.maxTextBytes internal/wire/source.maxFieldBytes",
	"Origins that":                 "sidecar/internal/sourcing.maxOrigins",
	"Ranges of an origin":          "sidecar/internal/sourcing.maxDoneSpans",
	"Gaps in":                      "sidecar/internal/sourcing.maxGaps",
	"Checking the sources":         "sidecar/internal/sourcing.catchUpFor",
	"A pause in the restore":       "sidecar/internal/sourcing.restoreStalledAfter",
	"Headers in the dead":          "sidecar/internal/sourcing.maxReferenceHeaderBytes",
	"`--history`":                  "sidecar.maxSpan",
	"One subject's messages":       "sidecar/internal/dispatch.maxAttemptMessages",
	"Unreplied":                    "sidecar/internal/dispatch.maxUnrepliedMessages sidecar/internal/dispatch.maxUnrepliedBytes",
	"Attempts whose":               "jetstream.maxLateBatches",
	"Replicas":                     "internal/natsx/provision.MaxReplicas",
	"A file of cred":               "cmd/delayer/internal/connect.maxSecretBytes",
	"Partitions":                   "internal/wire/assignment.MaxPartitions",
	"Instances":                    "assign/fleet.maxMembers",
	"A config file":                "internal/config/conf.MaxBytes internal/config/conf.MaxProcessors internal/config/conf.maxValues internal/config/conf.maxExpandedBytes internal/config/conf.maxDepth",
	"An expression ":               "internal/config/regexpcost.MaxSourceBytes swap/internal/expression.maxNodes",
	"Regular expr":                 "internal/config/regexpcost.MaxParts internal/config/conf.maxPatternParts",
	"An expression's":              "swap/internal/expression.maxTime swap/internal/expression.maxBytes",
	"An [exact number":             "swap/internal/expression.maxDigits",
	"Fields that a":                "swap/builtin.maxBodyFields swap/builtin.maxPathNames",
	"The result of a":              "swap/builtin.maxBodyBytes",
	"The text that":                "swap/builtin.maxOwnHoursBytes",
	"The key of":                   "swap/builtin.maxKeyBytes",
	"The `count`":                  "swap/builtin.maxPartitionCount",
	"Keys that a":                  "internal/processing.MaxRateKeys",
	"Keys that block":              "cancel.maxNamedMistakes cancel.maxMistakes",
	"Subjects with one first":      "sidecar/internal/dispatch.maxPreparing sidecar/internal/dispatch.minPreparing",
	"The messages of those":        "sidecar/internal/dispatch.maxPreparingBytes sidecar/internal/dispatch.minPreparingBytes",
	"Unanswered messages":          "sidecar/internal/dispatch.maxSendingCredits sidecar/internal/dispatch.creditBytes",
	"Subjects that wait for pages": "sidecar/internal/dispatch.maxWaitingForPages",
	"Failed attempts":              "sidecar/internal/dispatch.maxRetryRate sidecar/internal/dispatch.retryBytes",
	"Pending messages in a dry":    "internal/wire/api.MaxTested",
	"A request's headers":          "internal/ops/httpguard.maxHeaderBytes",
	"A body":                       "sidecar/internal/dashboard.maxRequestBytes assign/fleet.maxBodyBytes",
	"Time for a request":           "internal/ops/httpguard.requestTimeout internal/ops/httpguard.idleTimeout",
	"Time for an answer":           "sidecar/internal/request.Timeout",
	"Connections":                  "internal/ops/httpguard.maxConnections",
	"A line":                       "internal/wire/transfer.lineFactor",
	"Lines with no":                "internal/wire/transfer.maxUnnamed",
	"Blocks in an export":          "cmd/delayer/internal/migrate.maxControls",
	"Different pauses":             "cmd/delayer/internal/migrate.maxPauses",
	"Bad lines":                    "cmd/delayer/internal/migrate.maxBadLines",
	"Messages that come":           "internal/wire/transfer.maxLate",
}

const day = int64(24 * time.Hour)

var units = map[string]int64{
	"": 1, "KiB": 1 << 10, "MiB": 1 << 20, "GiB": 1 << 30, "ms": 1e6, "s": 1e9, "days": day, "years": 36525 * day / 100,
	"Millisecond": 1e6, "Second": 1e9, "Minute": 60e9, "Hour": 3600e9,
}

func TestTheTableOfLimitsAgreesWithTheCode(t *testing.T) {
	page, err := os.ReadFile("../../docs/reference/limits.md")
	if err != nil {
		t.Fatal(err)
	}
	figure, packages := regexp.MustCompile(`(\d+(?:,\d{3})*)(?: ([KMG]iB|m?s|days|years)\b)?`), map[string]constants{}
	for row, names := range stated {
		_, rest, found := strings.Cut(string(page), "\n| "+row)
		if !found {
			t.Fatalf("no row begins with %q", row)
		}
		limit, given := strings.Split(rest, "|")[1], map[int64]bool{}
		for _, parts := range figure.FindAllStringSubmatch(limit, -1) {
			number, _ := strconv.ParseInt(strings.ReplaceAll(parts[1], ",", ""), 10, 64)
			given[number*units[parts[2]]] = true
		}
		for name := range strings.FieldsSeq(names) {
			dir, identifier, _ := strings.Cut(name, ".")
			if packages[dir] == nil {
				packages[dir] = constantsIn(t, dir)
			}
			if value, known := constant.Int64Val(packages[dir].value(ast.NewIdent(identifier))); !known {
				t.Errorf("%s is gone, or cannot be worked out here", name)
			} else if !given[value] {
				t.Errorf("%s is %d, but the table says%s", name, value, limit)
			}
		}
	}
}

// constants are read from the source, since few are exported.
type constants map[string]ast.Expr

func constantsIn(t *testing.T, dir string) constants {
	paths, _ := filepath.Glob("../../" + dir + "/*.go")
	found := constants{}
	for _, path := range paths {
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.SkipObjectResolution)
		if err != nil {
			t.Fatal(err)
		}
		for node := range ast.Preorder(file) {
			if spec, isValue := node.(*ast.ValueSpec); isValue && len(spec.Values) == 1 && !strings.HasSuffix(path, "_test.go") {
				found[spec.Names[0].Name] = spec.Values[0]
			}
		}
	}
	return found
}

func (c constants) value(expr ast.Expr) constant.Value {
	switch e := expr.(type) {
	case *ast.BasicLit:
		return constant.MakeFromLiteral(e.Value, e.Kind, 0)
	case *ast.Ident:
		return c.value(c[e.Name])
	case *ast.SelectorExpr:
		return constant.MakeInt64(units[e.Sel.Name])
	case *ast.BinaryExpr:
		if bits, _ := constant.Uint64Val(c.value(e.Y)); e.Op == token.SHL {
			return constant.Shift(c.value(e.X), e.Op, uint(bits))
		}
		return constant.BinaryOp(c.value(e.X), e.Op, c.value(e.Y))
	}
	return constant.MakeUnknown()
}
