package connect

import (
	"regexp"
	"strings"
)

// hidden takes the place of a secret in a text.
const hidden = "[hidden]"

// exampleLogin is the login in the URL that errors give as an example.
const exampleLogin = "user:password"

var (
	// keyPattern matches an NKey seed, a JWT, a data: URI and a block of a PEM or credentials file.
	keyPattern = regexp.MustCompile(
		`S[A-Z2-7]{50,}|eyJ[\w-]+\.[\w-]+\.[\w-]*|(?i:data):[^,\s]*base64[^,\s]*,[\w+/=-]+|-----BEGIN(?s:.*)`)
	// urlLoginPattern matches a URL up to the end of its login.
	urlLoginPattern = regexp.MustCompile(`(://)(\S+)@`)
	// pastedPattern matches the other things that people give by mistake in place of a name: part of a
	// key, a key in base64, a URL with a login, or the content of a file.
	pastedPattern = regexp.MustCompile(`^\W*(S[A-Z2-7]{20}|eyJ|(?i:data):)|[A-Za-z0-9+]{64}|:.*@|---|[\n{]`)
)

// Redact hides whatever is recognizably a secret in a text. It is for errors that quote a command
// line, or that come from a library.
func Redact(text string) string {
	text = keyPattern.ReplaceAllString(text, hidden)
	return urlLoginPattern.ReplaceAllStringFunc(text, func(match string) string {
		if match == "://"+exampleLogin+"@" {
			return match
		}
		return "://" + hidden + "@"
	})
}

// looksSecret reports whether a value that should be a name or a path may be a secret.
func looksSecret(value string) bool {
	return keyPattern.MatchString(value) || pastedPattern.MatchString(value)
}

// withoutLogins removes the user, password or token from each URL in a list, and its query, in which
// a WebSocket proxy may take a token.
func withoutLogins(urls string) string {
	list := splitURLs(urls)
	for i, address := range list {
		at := strings.LastIndexByte(address, '@')
		list[i], _, _ = strings.Cut(address[at+1:], "?")
		if scheme, _, hasScheme := strings.Cut(address[:at+1], "://"); hasScheme {
			list[i] = scheme + "://" + list[i]
		}
	}
	return Redact(strings.Join(list, ","))
}
