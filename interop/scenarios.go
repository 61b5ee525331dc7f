package main

// What is tried, and on which routes. Where a scenario sleeps to line events up, a loaded machine
// can make it miss a fault, but not fail.

import (
	"cmp"
	"encoding/base32"
	"fmt"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"time"
)

type scenario struct {
	name   string
	lane   lane
	run    func(*trial) error
	routes routes
	nginx  string // Settings other than the defaults.
}

var grpcRoutes = expand("grpc h2c|h2 server", "grpc h2c|h2 proxy h2c|h2 grpc|server", "grpc h2 nginx h2c server")

var scenarios = []scenario{
	{name: "sizes", lane: busy, run: sizes, routes: everyRoute},
	// The others choose the size of their reads themselves.
	{name: "small-reads", lane: busy, run: smallReads, routes: mostRoutes.only("^(client|go|jdk|okhttp)")},
	{name: "4-KiB-reads", lane: busy, run: longSmallReads, routes: expand("go h2c|h2 server", "go h2 proxy h1|h2c server")},
	// A tool makes only one call.
	{name: "concurrent", lane: busy, run: concurrent, routes: mostRoutes.except("curl|nghttp")},
	{name: "cancel", lane: busy, run: cancel, routes: mostRoutes},
	{name: "load", lane: busy, run: h2load, routes: expand("h2load h1|h2c|h2 server", "h2load h1|h2 proxy h1|h2c nginx|server")},
	{name: "trailing-space", lane: busy, run: trailingSpace, routes: expand("go|nghttp|node h1|h2c server", "nghttp h2 proxy h1|h2c server").except("nghttp h1")},
	{name: "late-end", lane: busy, run: lateEndOfGet, routes: expand("go h2c|h2 proxy h1|h2c go")},
	{name: "http1-required", lane: busy, run: http1Required, routes: expand("client h2 node", "go h2 proxy h2 node")},
	// By default nginx sends its GOAWAY after 1,000 requests.
	{name: "goaway", lane: busy, run: goaway, routes: expand("go h1|h2c proxy h2c|h2 nginx"), nginx: "keepalive_requests 40;"},
	{name: "grpc-sizes", lane: busy, run: withGRPC(grpcSizes), routes: grpcRoutes},
	{name: "grpc-cancel", lane: busy, run: withGRPC(grpcCancel), routes: grpcRoutes},
	{name: "grpc-www-authenticate", lane: busy, run: withGRPC(grpcDenied), routes: grpcRoutes},
	{name: "grpc-by-hand", lane: busy, run: grpcByHand, routes: expand("client h2c|h2 grpc")},

	{name: "conformance", lane: waiting, run: h2spec, routes: expand("h2spec h2 server")},
	// nghttpd has no graceful shutdown, and JDK 17 drops its open streams at any GOAWAY.
	{name: "shutdown", lane: waiting, run: shutdown, routes: mostRoutes.except("^client h2c? nghttpd|jdk h2")},
	{name: "shutdown-tail", lane: waiting, run: shutdownTail, routes: shutdownTailRoutes},
	{name: "cancel-uploads", lane: waiting, run: cancelUploads, routes: toServer.only("h2c?").except("curl|nghttp")},
	{name: "resets", lane: waiting, run: resets, routes: expand("go h2c proxy h2c go|nginx|node|server")},
	{name: "large-cookie", lane: waiting, run: largeCookie, routes: expand("go h1|h2c proxy h2c|h2 nginx")},
	{name: "trailer", lane: waiting, run: trailer, routes: expand("go h1|h2c proxy h2c|h2 nginx|node")},
	{name: "slow-handshake", lane: waiting, run: slowHandshake, routes: expand("client h2 far h2 go")},
	{name: "memory-shut-windows", lane: waiting, run: shutWindows, routes: expand("nghttp h2c proxy h2c nginx")},
	{name: "memory-stalled-readers", lane: waiting, run: stalledReaders, routes: expand("go h1 proxy h2c nginx")},

	{name: "slow-download", lane: long, run: slowDownload(70), routes: slices.Concat(mostRoutes.except(impatient), steadyRoutes)},
	{name: "slow-download-40s", lane: long, run: slowDownload(40), routes: mostRoutes.only(impatient).except("^client h2c? ng.*")},
	{name: "slow-upload", lane: long, run: slowUpload, routes: slowUploadRoutes},
	{name: "grpc-quiet", lane: long, run: withGRPC(grpcQuiet), routes: grpcRoutes},
}

// These origins give up after 60 s without progress. OkHttp, curl and the kernel show theirs in
// steps of megabytes, and so are cut off even with nothing of ours between. Go and we use small steps.
const impatient = "(nginx|nghttpd)$"

var steadyRoutes = expand("client h2c|h2 nginx|nghttpd", "go h2c proxy h2c nginx|nghttpd")

var shutdownTailRoutes = slices.Concat(
	expand("client|go|okhttp h1 narrow h1 server", "client|go|node|okhttp h2c narrow h2c server"),
	expand("client|curl|go h2 narrow h2 server", "go h2 narrow h2 proxy h1|h2c go"))

// nginx and nghttpd cannot be made to read slowly. OkHttp allows a write 10 s, and the kernel
// takes longer than that to wake a writer whose socket drains so slowly.
var slowUploadRoutes = slices.Concat(
	toServer.except("okhttp h1"), fromClient.except("nginx|nghttpd"), expand("go h2 proxy h1|h2c go|node|server"))

// Around a frame and around the first window, and one of many windows.
var edgeSizes = []int{0, 1, 16_384, 16_385, 65_535, 65_536, 3_000_000}

// More than any peer's window and the kernel's buffers hold.
const huge = 30_000_000

// Fast, so that windows grow, and then 20 KB/s for longer than the default timeouts.
func fastThenSlow(seconds int) pace {
	return pace{fast: 6_000_000, slow: seconds * 20_000, rate: 20_000}
}

func sizes(t *trial) error {
	for _, size := range edgeSizes {
		if err := cmp.Or(t.download(size, call{}), t.echo(size, "")); err != nil {
			return err
		}
	}
	return nil
}

func smallReads(t *trial) error {
	return cmp.Or(
		t.download(16_385, call{read: 1}), t.download(1_000_000, call{read: 100}), t.download(3_000_000, call{read: 4096}))
}

// Go sends a window update for every 4 KiB that it reads, for the stream and for the connection.
func longSmallReads(t *trial) error {
	return t.download(huge, call{read: 4096})
}

func concurrent(t *trial) error {
	return inParallel(40, func(i int) error {
		if i%2 == 0 {
			return t.echo(100_000, "")
		}
		return t.download(100_000, call{})
	})
}

// Calls are cancelled before the response and in the middle of it. Those beside and after them are whole.
func cancel(t *trial) error {
	before := t.download(1, call{})
	during := inParallel(12, func(i int) error {
		switch i % 4 {
		case 0:
			t.call("/3000000", call{stop: 100_000})
		case 1:
			t.call("/echo?wait=5000", call{upload: file(100_000), leave: time.Duration(i) * 10 * time.Millisecond})
		case 2:
			return t.download(1_000_000, call{})
		default:
			return t.echo(100_000, "wait=100")
		}
		return nil
	})
	return cmp.Or(before, during, t.echo(1_000_000, ""))
}

// OkHttp cancels from another thread, so some of an upload can follow its reset.
func cancelUploads(t *trial) error {
	return besidePosts(t, 3*time.Second, func() {
		inParallel(4, func(int) error {
			for i := range 25 {
				t.call("/echo", call{upload: file(huge), leave: time.Duration(5+i) * time.Millisecond})
			}
			return nil
		})
	})
}

func h2load(t *trial) error {
	first := t.servers[0]
	args := []string{"--requests=1000", "--clients=4", "--max-concurrent-streams=32", first.url() + "/16385"}
	if first.protocol == "h1" {
		args = append(args, "--h1")
	}
	output, err := exec.CommandContext(t, "h2load", args...).CombinedOutput()
	// It has no checksum, but counts the bytes of the bodies.
	if err != nil || !regexp.MustCompile(`(?s) 1000 succeeded.* 1000 2xx.*\(16385000\) data`).Match(output) {
		return fmt.Errorf("%v: %s", err, regexp.MustCompile(`(?s)requests:.*data`).Find(output))
	}
	return nil
}

func h2spec(t *trial) error {
	command := exec.CommandContext(t, *h2specBin, "--strict", "--tls", "--insecure", "--timeout=20",
		"--host=127.0.0.1", "--port="+t.servers[0].port, "--path=/16385")
	output, err := command.CombinedOutput()
	if err != nil || !strings.Contains(string(output), " 0 failed") {
		_, failures, _ := strings.Cut(string(output), "Failures:")
		return fmt.Errorf("%v: %s", err, cmp.Or(failures, string(output)))
	}
	return nil
}

// iOS apps send such a field. Go answers a reset by trying again for minutes.
func trailingSpace(t *trial) error {
	return t.expect(checksum([]byte("App/1")), "/agent", call{header: "user-agent: App/1 ", leave: 30 * time.Second})
}

// A GET has no body at the upstream, although its END_STREAM comes after its head.
func lateEndOfGet(t *trial) error {
	// The first call may have ended by the time that the proxy has dialled.
	for range 5 {
		if err := t.expect(checksum(nil), "/framing", call{lateEnd: 5 * time.Millisecond}); err != nil {
			return err
		}
	}
	return nil
}

// The origin resets the stream with HTTP_1_1_REQUIRED.
func http1Required(t *trial) error {
	return t.expect(checksum([]byte("HTTP/1.1")), "/http1-only", call{})
}

// POSTs that a routine GOAWAY crosses are sent again.
func goaway(t *trial) error {
	return inParallel(10, func(int) error {
		for range 20 {
			if err := t.echo(100_000, ""); err != nil {
				return err
			}
		}
		return nil
	})
}

func shutdown(t *trial) error {
	return downloadAcrossShutdown(t, 3_000_000, call{pace: pace{slow: 1_000_000, rate: 1_000_000}})
}

// The link is the slow part, so the server has written all long before the visitor has it.
func shutdownTail(t *trial) error {
	return downloadAcrossShutdown(t, 1_000_000, call{})
}

// Our server or proxy is shut down, or else the origin of our client. It has to exit with 0.
func downloadAcrossShutdown(t *trial, size int, c call) error {
	isOurs := func(s *server) bool { return s.peer == "server" || s.peer == "proxy" }
	target := t.servers[max(0, slices.IndexFunc(t.servers, isOurs))]
	ended := make(chan error, 1)
	c.began = func() { go func() { ended <- target.shutDown() }() }
	if err := t.download(size, c); err != nil {
		return err
	}
	if err := <-ended; err != nil {
		return fmt.Errorf("the shutdown of %s: %w", target.peer, err)
	}
	return nil
}

// besidePosts lets `trouble` happen while ten other visitors wait for the upstream to answer their POSTs.
func besidePosts(t *trial, wait time.Duration, trouble func()) error {
	if err := t.download(1, call{}); err != nil {
		return err
	}
	posts := func() error {
		return inParallel(10, func(int) error { return t.echo(1, fmt.Sprint("wait=", wait.Milliseconds())) })
	}
	return beside(posts, func() error {
		sleep(t, time.Second)
		trouble()
		return t.download(1, call{})
	})
}

// About 1,000 requests a second are cancelled, 50 by each of 60 visitors.
func resets(t *trial) error {
	return besidePosts(t, 10*time.Second, func() {
		inParallel(60, func(i int) error {
			for range 50 {
				t.call("/echo?wait=5000", call{client: fmt.Sprint(i), upload: file(1), leave: 60 * time.Millisecond})
			}
			return nil
		})
	})
}

// nginx ends the whole connection for a field that HPACK does not shrink to 8 KiB.
func largeCookie(t *trial) error {
	cookie := "cookie: a=" + base32.StdEncoding.EncodeToString(files[file(16_384)].content)[:10_240]
	return besidePosts(t, 3*time.Second, func() { t.call("/1", call{client: "large", header: cookie}) })
}

func trailer(t *trial) error {
	var own error
	others := besidePosts(t, 3*time.Second, func() {
		own = t.expect(files[file(1)].sum, "/echo", call{client: "trailer", upload: file(1), trailer: true})
	})
	return cmp.Or(others, own)
}

// 2,000 calls need 16 connections. The handshake is slow enough for all of them to be waiting.
func slowHandshake(t *trial) error {
	if err := inParallel(2000, func(int) error { return t.echo(1, "wait=4000") }); err != nil {
		return err
	}
	if peak := t.servers[0].peakDials.Load(); peak < 4 {
		return fmt.Errorf("no more than %d dials were under way at once", peak)
	}
	return nil
}

// 1,000 streams are opened with a window of zero.
func shutWindows(t *trial) error {
	return withinBudget(t, 10, func() {
		exec.CommandContext(t, "nghttp", "--window-bits=0", "--multiply=100", t.servers[0].url()+"/3000000").Run()
	})
}

// 100 visitors stop reading after 1 MiB.
func stalledReaders(t *trial) error {
	return withinBudget(t, 100, func() { t.call(fmt.Sprint("/", huge), call{pace: pace{1 << 20, huge, 1}}) })
}

// withinBudget watches the proxy's memory while visitors stall, and then has a healthy one upload.
func withinBudget(t *trial, visitors int, stall func()) error {
	const defaultBudget = 256 << 20
	for range visitors {
		go stall()
	}
	for range 15 {
		sleep(t, time.Second)
		if resident, err := t.servers[0].residentBytes(); err != nil {
			return err
		} else if resident > defaultBudget {
			return fmt.Errorf("the proxy holds %d MiB, more than its whole budget", resident>>20)
		}
	}
	return t.echo(1_000_000, "")
}

func slowDownload(seconds int) func(*trial) error {
	return func(t *trial) error { return t.download(huge, call{read: 4096, pace: fastThenSlow(seconds)}) }
}

func slowUpload(t *trial) error {
	return t.echo(huge, fastThenSlow(70).query())
}
