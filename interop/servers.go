package main

// Starts and stops whatever listens on a route: origins, proxies and links.

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

type server struct {
	hop
	port     string
	shutDown func() error // Gracefully. It returns once the server has ended.

	// Only for a process.
	pid     int
	logFile string
	exited  chan struct{}

	// Only for a link: the most connections that were being set up at once.
	peakDials atomic.Int32
}

func (s *server) address() string { return "127.0.0.1:" + s.port }

func (s *server) url() string {
	if s.protocol == "h2" {
		return "https://" + s.address()
	}
	return "http://" + s.address()
}

// start gives a server that passes requests on to `next`, if there is one, and ends with the trial.
func (t *trial) start(h hop, next *server) (*server, error) {
	s := &server{hop: h, port: freePort()}
	switch h.peer {
	case "server":
		return s, t.spawn(s, syscall.SIGTERM, *ours, "server", s.protocol, s.port)
	case "proxy":
		return s, t.spawn(s, syscall.SIGTERM, *ours, "proxy", s.protocol, s.port, next.protocol, next.url())
	case "node":
		return s, t.spawn(s, syscall.SIGTERM, "node", *peers+"/node.js", s.protocol, s.port)
	case "nghttpd":
		args := []string{"--address=127.0.0.1", "--htdocs=www", "--echo-upload", s.port, "key.pem", "cert.pem"}
		if s.protocol == "h2c" {
			args = append(args[:4], "--no-tls")
		}
		return s, t.spawn(s, syscall.SIGTERM, "nghttpd", args...)
	case "nginx":
		return s, t.startNginx(s, next)
	}

	listener, err := net.Listen("tcp", s.address())
	if err != nil {
		return nil, err
	}
	context.AfterFunc(t, func() { listener.Close() })
	switch h.peer {
	case "go":
		t.serveGo(s, listener)
	case "grpc":
		t.serveGRPC(s, listener)
	case "narrow":
		go t.link(s, listener, next, 0, pace{slow: 1 << 30, rate: 500_000})
	case "far":
		go t.link(s, listener, next, time.Second, pace{})
	default:
		return nil, fmt.Errorf("no server is called %s", h.peer)
	}
	return s, nil
}

// Ports are taken from below the range that the kernel hands out, so no connection can take one
// before its server has started.
var portsTaken atomic.Int32
var firstPort = rand.IntN(20_000)

func freePort() string {
	for {
		port := strconv.Itoa(10_000 + (firstPort+int(portsTaken.Add(1)))%20_000)
		// No process may be forked meanwhile, or it would hold the port until its exec.
		syscall.ForkLock.RLock()
		listener, err := net.Listen("tcp", "127.0.0.1:"+port)
		if err == nil {
			listener.Close()
		}
		syscall.ForkLock.RUnlock()
		if err == nil {
			return port
		}
	}
}

func (t *trial) spawn(s *server, graceful syscall.Signal, name string, args ...string) error {
	s.logFile = s.port + ".log"
	output, err := os.Create(s.logFile)
	if err != nil {
		return err
	}
	defer output.Close()
	command := exec.CommandContext(t, name, args...)
	command.Stdout = output
	command.Stderr = output
	// nginx's workers have to go with it.
	command.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	command.Cancel = func() error { return syscall.Kill(-command.Process.Pid, syscall.SIGKILL) }
	if err := command.Start(); err != nil {
		return err
	}
	s.pid = command.Process.Pid
	s.exited = make(chan struct{})
	var status error
	t.processes.Go(func() {
		status = command.Wait()
		close(s.exited)
	})
	s.shutDown = func() error {
		command.Process.Signal(graceful)
		<-s.exited
		return status
	}

	for {
		if connection, err := net.Dial("tcp", s.address()); err == nil {
			return connection.Close()
		}
		select {
		case <-s.exited:
			return fmt.Errorf("%s did not start: %v: %s", s.peer, status, s.log())
		case <-time.After(10 * time.Millisecond):
		}
	}
}

func (s *server) log() string {
	text, _ := os.ReadFile(s.logFile)
	return strings.TrimSpace(string(text))
}

func (s *server) residentBytes() (int, error) {
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/statm", s.pid))
	if err != nil {
		return 0, err
	}
	pages, err := strconv.Atoi(strings.Fields(string(text))[1])
	return pages * os.Getpagesize(), err
}

func (t *trial) startNginx(s, next *server) (err error) {
	location := "/"
	if next == nil {
		// As an origin it serves the files, but cannot echo by itself.
		location = "/echo"
		if next, err = t.start(hop{"h1", "go"}, nil); err != nil {
			return err
		}
	}
	// Only the gRPC module speaks HTTP/2 to an upstream, and it passes any request.
	pass := map[string]string{"h1": "proxy_pass http", "h2c": "grpc_pass grpc", "h2": "grpc_pass grpcs"}
	values := map[string]string{
		"PORT":     s.port,
		"PROTOCOL": map[string]string{"h2c": "http2", "h2": "ssl http2"}[s.protocol],
		"SETTINGS": fmt.Sprintf("%s location %s { %s://%s; }", t.nginx, location, pass[next.protocol], next.address()),
	}
	template, err := os.ReadFile(*peers + "/nginx.conf")
	config := os.Expand(string(template), func(name string) string { return values[name] })
	err = cmp.Or(err, os.Mkdir(s.port, 0o755), os.WriteFile(s.port+"/nginx.conf", []byte(config), 0o644))
	if err != nil {
		return err
	}
	return t.spawn(s, syscall.SIGQUIT, "nginx", "-e", "stderr", "-p", folder+"/"+s.port, "-c", "nginx.conf")
}

func (t *trial) serveGo(s *server, listener net.Listener) {
	routes := http.NewServeMux()
	routes.Handle("/", http.FileServer(http.Dir("www")))
	routes.HandleFunc("/framing", func(w http.ResponseWriter, r *http.Request) {
		if r.ContentLength != 0 {
			http.Error(w, "the request has a body", http.StatusBadRequest)
		}
	})
	routes.HandleFunc("/echo", func(w http.ResponseWriter, r *http.Request) {
		number := func(name string) int {
			n, _ := strconv.Atoi(r.URL.Query().Get(name))
			return n
		}
		var body bytes.Buffer
		reading := call{read: 16 << 10, pace: pace{number("fast"), number("slow"), number("rate")}}
		if reading.withDefaults().copy(&body, r.Body) != nil {
			panic(http.ErrAbortHandler)
		}
		sleep(r.Context(), time.Duration(number("wait"))*time.Millisecond)
		body.WriteTo(w)
	})
	origin := &http.Server{
		Handler:   routes,
		Protocols: goProtocols(s.protocol),
		TLSConfig: tlsConfig(),
		ErrorLog:  log.New(io.Discard, "", 0),
	}
	if s.protocol == "h2" {
		go origin.ServeTLS(listener, "", "")
	} else {
		go origin.Serve(listener)
	}
	s.shutDown = func() error { return origin.Shutdown(t) }
	context.AfterFunc(t, func() { origin.Close() })
}

// link stands for a network, which takes `delay` to connect and carries responses at a pace.
func (t *trial) link(s *server, listener net.Listener, next *server, delay time.Duration, p pace) {
	var lock sync.Mutex
	var dials int32
	count := func(change int32) {
		lock.Lock()
		defer lock.Unlock()
		dials += change
		s.peakDials.Store(max(dials, s.peakDials.Load()))
	}
	// With a small buffer here, what the link has not carried yet stays in the sender's kernel.
	dialer := net.Dialer{Control: func(_, _ string, socket syscall.RawConn) error {
		return socket.Control(func(fd uintptr) {
			syscall.SetsockoptInt(int(fd), syscall.SOL_SOCKET, syscall.SO_RCVBUF, 64<<10)
		})
	}}
	for {
		near, err := listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil {
			continue
		}
		go func() {
			defer near.Close()
			count(+1)
			sleep(t, delay)
			count(-1)
			far, err := dialer.DialContext(t, "tcp", next.address())
			if err != nil {
				return
			}
			defer far.Close()
			sent := make(chan struct{})
			go func() {
				defer close(sent)
				io.Copy(far, near)
				far.(*net.TCPConn).CloseWrite()
				io.Copy(io.Discard, near)
			}()
			call{read: 16 << 10, pace: p}.withDefaults().copy(near, far)
			// A full close would answer the visitor's next frame with a reset of the link's own.
			near.(*net.TCPConn).CloseWrite()
			<-sent
		}()
	}
}
