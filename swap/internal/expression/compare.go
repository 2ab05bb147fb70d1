package expression

import (
	"maps"
	"slices"

	"github.com/expr-lang/expr/ast"
	"github.com/expr-lang/expr/vm/runtime"
)

// In Expr, "42" == 42 is simply false. A filter with that mistake would silently drop every message,
// so this file makes such a comparison an error: at compile time if the types are known by then, and
// otherwise during the evaluation.

// valueType is a type as far as comparisons care. Its value is the name that errors use.
type valueType string

const (
	// typeOther is any other type, or a type that is not known yet. It may be compared with anything.
	typeOther  valueType = ""
	typeText   valueType = "text"
	typeNumber valueType = "a number"
	typeBool   valueType = "true or false"
)

const convertAdvice = "convert one side, as with int() or string()"

func canCompare(a, b valueType) bool {
	return a == b || a == typeOther || b == typeOther
}

func typeOfValue(value any) valueType {
	switch value.(type) {
	case string:
		return typeText
	case int, int64, float64, longNumber:
		return typeNumber
	case bool:
		return typeBool
	}
	return typeOther
}

// typeOfNode returns the type of a rewritten node, as far as it is known without a message.
func typeOfNode(node ast.Node) valueType {
	switch n := node.(type) {
	case *ast.StringNode:
		return typeText
	case *ast.IntegerNode, *ast.FloatNode:
		return typeNumber
	case *ast.BoolNode:
		return typeBool
	case *ast.IdentifierNode:
		switch n.Value {
		case "subject", "id", "value":
			return typeText
		case "exists":
			return typeBool
		}
	case *ast.CallNode:
		if isName(n.Callee, "$header") {
			return typeText
		}
	}
	return typeOther
}

// equal implements $equal(a, b, want). The last argument is true for == and false for !=.
func (e *evaluation) equal(arguments []any) (any, error) {
	a, b := arguments[0], arguments[1]
	want, _ := arguments[2].(bool)
	if !canCompare(typeOfValue(a), typeOfValue(b)) {
		return nil, failuref("it compares %s with %s; %s", describe(a), describe(b), convertAdvice)
	}
	isSame, err := same(a, b)
	return isSame == want, err
}

// same reports whether two values are equal. It compares numbers exactly, also within lists and objects.
func same(a, b any) (isSame bool, err error) {
	sameItems := func(x, y any) bool {
		isSame, err = same(x, y)
		return isSame
	}
	switch x := a.(type) {
	case []any:
		if y, isList := b.([]any); isList {
			isSame = slices.EqualFunc(x, y, sameItems)
			return isSame, err
		}
	case map[string]any:
		y, isObject := b.(map[string]any)
		isSame = isObject && maps.EqualFunc(x, y, sameItems)
		return isSame, err
	case int, int64, float64, longNumber:
		if isFinite(b) {
			result, err := operators["=="].apply(a, b)
			return result == true, err
		}
	}
	return runtime.Equal(a, b), nil
}

// in implements $in(value, collection).
func (e *evaluation) in(arguments []any) (any, error) {
	value, collection := arguments[0], arguments[1]
	if !canContain(collection, typeOfValue(value)) {
		return nil, failuref("it looks for %s among values of another type; %s", describe(value), convertAdvice)
	}
	list, isList := collection.([]any)
	if !isList {
		return runtime.In(value, collection), nil
	}
	for _, item := range list {
		isSame, err := same(item, value)
		if isSame || err != nil {
			return isSame, err
		}
	}
	return false, nil
}

// canContain reports whether it makes sense to look for a value of the given type in a collection.
func canContain(collection any, wanted valueType) bool {
	list, isList := collection.([]any)
	if !isList {
		// The other collections hold only text: tags, the result of split, and the keys of an object.
		return canCompare(wanted, typeText)
	}
	isComparable := func(item any) bool { return canCompare(wanted, typeOfValue(item)) }
	return len(list) == 0 || slices.ContainsFunc(list, isComparable)
}
