package main

// Who talks to whom. Ours are `client`, `server` and `proxy`.

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// A route is written as `go h2 proxy h1 nginx`: a visitor, and each server behind the protocol
// by which it is reached.
type routes []string

type hop struct{ protocol, peer string }

var (
	// The JDK's client reaches h2c only by an upgrade, and nghttp2 has no HTTP/1.1.
	visitors = expand("client|curl|go|node|okhttp h1|h2c|h2", "jdk h1|h2", "nghttp h2c|h2")
	origins  = expand("h1|h2c|h2 go|nginx|node|server", "h2c|h2 nghttpd")

	toServer   = join(visitors, "server")
	fromNginx  = expand("go h2 nginx h1|h2c|h2 server")
	fromClient = join(routes{"client"}, origins...).except("server")
	direct     = slices.Concat(toServer, fromNginx, fromClient)

	// Each visitor with each protocol behind the proxy, or with one of them. Origins take turns.
	proxied = slices.Concat(
		inTurn(visitors, origins.only("h1")), inTurn(visitors, origins.only("h2c")), inTurn(visitors, origins.only("h2")))
	someProxied = inTurn(visitors, origins)

	everyRoute = slices.Concat(direct, proxied)
	mostRoutes = slices.Concat(direct, someProxied)
)

// expand gives a route for each choice among the words that `|` divides.
func expand(patterns ...string) (all routes) {
	for _, pattern := range patterns {
		partial := routes{""}
		for word := range strings.FieldsSeq(pattern) {
			partial = join(partial, strings.Split(word, "|")...)
		}
		all = append(all, partial...)
	}
	return all
}

func join(starts routes, ends ...string) (all routes) {
	for _, start := range starts {
		for _, end := range ends {
			all = append(all, strings.TrimSpace(start+" "+end))
		}
	}
	return all
}

func inTurn(visitors, origins routes) (all routes) {
	for i, visitor := range visitors {
		all = append(all, fmt.Sprintf("%s proxy %s", visitor, origins[i%len(origins)]))
	}
	return all
}

func (r routes) only(words string) routes   { return r.keep(words, true) }
func (r routes) except(words string) routes { return r.keep(words, false) }

func (r routes) keep(words string, matching bool) routes {
	pattern := regexp.MustCompile(`\b(` + words + `)\b`)
	return slices.DeleteFunc(slices.Clone(r), func(route string) bool { return pattern.MatchString(route) != matching })
}

func parse(route string) (visitor string, hops []hop) {
	words := strings.Fields(route)
	for pair := range slices.Chunk(words[1:], 2) {
		hops = append(hops, hop{pair[0], pair[1]})
	}
	return words[0], hops
}
