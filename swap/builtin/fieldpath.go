package builtin

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/tidwall/gjson"
	"github.com/tidwall/sjson"

	"github.com/nats-delayer/delayer/internal/wire/header"
	"github.com/nats-delayer/delayer/internal/wire/problem"
)

// maxPathNames limits the names in one path. Each costs a pass over a part of the body.
const maxPathNames = 16

// fieldPath leads to a field of a JSON object, through the objects within it. Its methods take a valid
// JSON object, and their errors have no text of it.
type fieldPath struct {
	names []string
	// forSJSON is the path in the syntax of sjson, with every name escaped and marked as an object's key.
	forSJSON string
}

var (
	// pathName matches one name of a path, in which a backslash makes the next character an ordinary one.
	pathName  = regexp.MustCompile(`(?:[^.*\[\]\\]|\\.)+`)
	validPath = regexp.MustCompile(`^` + pathName.String() + `(?:\.` + pathName.String() + `)*$`)
	escape    = regexp.MustCompile(`\\(.)`)
	// punctuation matches every character that could mean something to sjson.
	punctuation = regexp.MustCompile(`[[:punct:]]`)
)

// parseFieldPath reads a path such as user.email.
func parseFieldPath(text string) (fieldPath, error) {
	text = header.Trim(text)
	refuse := func(format string, args ...any) (fieldPath, error) {
		return fieldPath{}, fmt.Errorf("field %s: %s", problem.Quote(text), fmt.Sprintf(format, args...))
	}
	// An expression begins a path with body. Taking that for a name would make remove do nothing, in silence.
	if rest, hasBody := strings.CutPrefix(text, "body."); hasBody {
		return refuse("a path begins inside the body, so write %s; for a field that is named body, write $.body.%[1]s",
			problem.Line(rest, 80))
	}
	path := strings.TrimPrefix(text, "$.")
	if !validPath.MatchString(path) {
		return refuse(`write the names of nested objects with one dot between them, as in user.email; ` +
			`there are no patterns or list items, and a name needs \ before each of . * [ ] \`)
	}
	written := pathName.FindAllString(path, -1)
	if len(written) > maxPathNames {
		return refuse("it has %d names; use at most %d", len(written), maxPathNames)
	}

	var names, escaped []string
	for _, name := range written {
		name = escape.ReplaceAllString(name, "$1")
		names = append(names, name)
		escaped = append(escaped, ":"+punctuation.ReplaceAllString(name, `\$0`))
	}
	return fieldPath{names: names, forSJSON: strings.Join(escaped, ".")}, nil
}

func (p fieldPath) String() string { return quotePath(p.names) }

func quotePath(names []string) string { return problem.Quote(strings.Join(names, ".")) }

// overlaps reports whether the two fields are the same, or one is within the other.
func (p fieldPath) overlaps(other fieldPath) bool {
	shared := min(len(p.names), len(other.names))
	return slices.Equal(p.names[:shared], other.names[:shared])
}

// set gives the field a JSON value. It creates each object on the way that is missing or null.
func (p fieldPath) set(object string, value []byte) (string, error) {
	if _, err := p.exists(object); err != nil {
		return "", err
	}
	return sjson.SetRaw(object, p.forSJSON, string(value))
}

// remove removes the field, if the object has it.
func (p fieldPath) remove(object string) (string, error) {
	exists, err := p.exists(object)
	if !exists {
		return object, err
	}
	return sjson.Delete(object, p.forSJSON)
}

// exists reports whether the object has the field. It refuses what sjson would get wrong in silence. That
// would overwrite a value on the way that is no object. And of two fields with one name it would change the
// first, although most readers take the last.
func (p fieldPath) exists(object string) (bool, error) {
	value := gjson.Parse(object)
	for i, name := range p.names {
		if value.Type == gjson.Null {
			return false, nil
		}
		if !value.IsObject() {
			return false, fmt.Errorf("%s is %s, and not an object", quotePath(p.names[:i]), describeJSON(value.Raw))
		}
		var count int
		value, count = member(value, name)
		if count > 1 {
			return false, fmt.Errorf("the body has %s more than once", quotePath(p.names[:i+1]))
		}
	}
	return value.Exists(), nil
}

// member returns a field of an object, and the number of fields with its name.
func member(object gjson.Result, name string) (found gjson.Result, count int) {
	object.ForEach(func(key, value gjson.Result) bool {
		if key.Str == name {
			found = value
			count++
		}
		return true
	})
	return found, count
}

// describeJSON returns the words for the type of a valid JSON value that is not an object.
func describeJSON(value string) string {
	switch value[0] {
	case '[':
		return "a list"
	case '"':
		return "text"
	case 't', 'f':
		return "true or false"
	case 'n':
		return "null"
	}
	return "a number"
}
