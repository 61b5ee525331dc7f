// The servers that the race loads over loopback.

package main

import (
	"context"
	"fmt"
	"log"
	"net"
	"strings"
	"syscall"

	"github.com/valyala/fasthttp"
)

const greeting = "Hello, World!"

// newServer turns off what costs time and what the other contenders do not send.
func newServer(handler fasthttp.RequestHandler) *fasthttp.Server {
	return &fasthttp.Server{
		Handler:                       handler,
		DisableHeaderNamesNormalizing: true,
		LazyRequestTime:               true,
		NoDefaultContentType:          true,
		NoDefaultServerHeader:         true,
	}
}

func serve(server *fasthttp.Server, addr string) {
	if !server.ReduceMemoryUsage {
		// Sixteen pipelined browser heads fit in one read.
		server.ReadBufferSize = 16 << 10
		server.WriteBufferSize = 8 << 10
	}
	config := net.ListenConfig{KeepAlive: -1} // saves four system calls per connection
	config.SetMultipathTCP(false)
	listener := must(config.Listen(context.Background(), "tcp4", addr))
	fmt.Println("listening on", listener.Addr())
	log.Fatal(server.Serve(listener))
}

func echo(ctx *fasthttp.RequestCtx) {
	if ctx.IsGet() && string(ctx.Path()) == "/plaintext" {
		ctx.SetContentType("text/plain")
		ctx.SetBodyString(greeting)
		return
	}
	ctx.Response.SetBodyRaw(ctx.PostBody())
}

// blocking holds its thread in a system call for as many milliseconds as a path under /block/ says.
// time.Sleep would only park the goroutine.
func blocking(ctx *fasthttp.RequestCtx) {
	millis, blocks := strings.CutPrefix(string(ctx.Path()), "/block/")
	if !blocks {
		echo(ctx)
		return
	}
	left := syscall.NsecToTimespec(int64(number(millis)) * 1e6)
	for syscall.Nanosleep(&left, &left) == syscall.EINTR {
	}
}

func files(root string) fasthttp.RequestHandler {
	fs := &fasthttp.FS{Root: root, AcceptByteRange: true, GenerateETag: true}
	return fs.NewRequestHandler()
}
