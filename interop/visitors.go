package main

// The ways to make a call: Go's client in this process, a program of peers/, or a tool.

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync"
	"time"
)

// A visitor makes a call, and returns the checksum of the response's body.
type visitor func(context.Context, call) (string, error)

func newVisitors() map[string]visitor {
	// The JVM's second compiler would cost more time than it saves.
	java := func(client string) visitor {
		return program("java", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-cp", *classPath, "Visitor", client)
	}
	return map[string]visitor{
		"client": program(*ours, "client"),
		"curl":   curl,
		"go":     goVisitor,
		"jdk":    java("jdk"),
		"nghttp": nghttp,
		"node":   program("node", *peers+"/node.js"),
		"okhttp": java("okhttp"),
	}
}

var goClients sync.Map

func goVisitor(ctx context.Context, c call) (string, error) {
	client, _ := goClients.LoadOrStore(c.client, &http.Client{
		Transport: &http.Transport{Protocols: goProtocols(c.protocol), TLSClientConfig: tlsConfig()},
	})
	ctx, cancel := context.WithTimeout(ctx, c.leave)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, "GET", c.url, nil)
	if err != nil {
		return "", err
	}
	if c.upload != "" {
		request, _ = http.NewRequestWithContext(ctx, "POST", c.url, bytes.NewReader(files[c.upload].content))
	}
	if c.lateEnd > 0 {
		request.Body = io.NopCloser(lateEnd(c.lateEnd))
	}
	if c.trailer {
		request.ContentLength = -1
		request.Trailer = http.Header{"X-Sum": {"1"}}
	}
	if name, value, ok := strings.Cut(c.header, ": "); ok {
		request.Header.Set(name, value)
	}
	response, err := client.(*http.Client).Do(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	if response.StatusCode != 200 || (response.ProtoMajor == 1) != (c.protocol == "h1") {
		return "", fmt.Errorf("%s %s", response.Proto, response.Status)
	}
	c.began()
	return c.consume(response.Body)
}

type lateEnd time.Duration

func (delay lateEnd) Read([]byte) (int, error) {
	time.Sleep(time.Duration(delay))
	return 0, io.EOF
}

func goProtocols(protocol string) *http.Protocols {
	var protocols http.Protocols
	protocols.SetHTTP1(protocol == "h1")
	protocols.SetUnencryptedHTTP2(protocol == "h2c")
	protocols.SetHTTP2(protocol == "h2")
	return &protocols
}

// program starts a visitor of peers/ at its first call. It ends with the driver, when its input closes.
func program(name string, args ...string) visitor {
	var lock sync.Mutex
	var replies []chan string // By the ID of the call.
	exited := make(chan struct{})
	start := sync.OnceValues(func() (io.Writer, error) {
		command := exec.Command(name, args...)
		command.Stderr = os.Stderr
		input, _ := command.StdinPipe()
		output, _ := command.StdoutPipe()
		err := command.Start()
		go func() {
			defer close(exited)
			for lines := bufio.NewScanner(output); lines.Scan(); {
				word, reply, _ := strings.Cut(lines.Text(), " ")
				if id, err := strconv.Atoi(word); err == nil {
					lock.Lock()
					replies[id] <- reply
					lock.Unlock()
				}
			}
		}()
		return input, err
	})

	return func(ctx context.Context, c call) (string, error) {
		input, err := start()
		if err != nil {
			return "", err
		}
		mine := make(chan string, 2)
		lock.Lock()
		id := len(replies)
		replies = append(replies, mine)
		lock.Unlock()
		if _, err := io.WriteString(input, c.line(id)); err != nil {
			return "", err
		}
		for {
			select {
			case reply := <-mine:
				switch word, rest, _ := strings.Cut(reply, " "); word {
				case "began":
					c.began()
				case "done":
					return rest, nil
				default:
					return "", errors.New(rest)
				}
			case <-exited:
				return "", fmt.Errorf("%s has exited", name)
			case <-ctx.Done():
				return "", ctx.Err()
			}
		}
	}
}

func curl(ctx context.Context, c call) (string, error) {
	option := map[string]string{"h1": "--http1.1", "h2c": "--http2-prior-knowledge", "h2": "--http2"}
	args := []string{"--disable", "--silent", "--show-error", "--noproxy", "*", "--cacert", "cert.pem",
		"--write-out", "%{stderr}%{http_version} %{http_code}", option[c.protocol]}
	if c.upload != "" {
		args = append(args, "--data-binary", "@"+c.upload)
	}
	if c.protocol == "h1" {
		return tool(ctx, c, "1.1 200", "curl", args...)
	}
	return tool(ctx, c, "2 200", "curl", args...)
}

// nghttp tells neither of a status nor of a reset, so only the checksum shows those.
func nghttp(ctx context.Context, c call) (string, error) {
	args := []string{"--no-verify-peer"}
	if c.upload != "" {
		args = append(args, "--data", c.upload)
	}
	return tool(ctx, c, "", "nghttp", args...)
}

// tool runs a command that prints the body and, if all is well, `report` as its only message.
// The pipe passes the call's pace on to it, and it is cancelled by being killed.
func tool(ctx context.Context, c call, report, name string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, c.leave)
	defer cancel()
	if c.header != "" {
		args = append(args, "--header", c.header)
	}
	command := exec.CommandContext(ctx, name, append(args, c.url)...)
	var messages strings.Builder
	command.Stderr = &messages
	output, _ := command.StdoutPipe()
	if err := command.Start(); err != nil {
		return "", err
	}
	body := bufio.NewReader(output)
	if _, err := body.Peek(1); err == nil {
		c.began()
	}
	sum, _ := c.consume(body)
	if _, err := body.Peek(1); err == nil {
		cancel()
	}
	if err := command.Wait(); err != nil || messages.String() != report {
		return "", fmt.Errorf("%s: %s", command.ProcessState, &messages)
	}
	return sum, nil
}
