package main

// What the driver asks of the programs in peers/. All of them run in a folder that has `cert.pem`,
// `key.pem`, and in `www` files that are named by their size. A protocol is `h1` (plain HTTP/1.1),
// `h2c` (by prior knowledge) or `h2` (under TLS).
//
// An origin is given a protocol and a port, shuts down gracefully on SIGTERM, and answers:
//
//	GET /SIZE                            with that file
//	POST /echo?fast=&slow=&rate=&wait=   with the body, once it has read all of it at that pace
//	                                     and waited for `wait` milliseconds
//
// A visitor reads one call from each line of its input, and makes it beside those under way. It
// prints `ID began` at a 200 in the protocol that it was asked for, and then `ID done SHA256`. In
// place of either it may print `ID failed REASON`.

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"io"
	"math"
	"time"
)

// A pace is full speed for `fast` bytes, `rate` bytes a second for the next `slow`, and then full
// speed again.
type pace struct{ fast, slow, rate int }

func (p pace) query() string {
	return fmt.Sprintf("fast=%d&slow=%d&rate=%d", p.fast, p.slow, p.rate)
}

type call struct {
	client   string // Calls with the same name share a client, and so its connections.
	protocol string
	url      string
	upload   string        // The file to POST. Without one, the call is a GET.
	header   string        // One `name: value` to send.
	read     int           // The size of each read of the response.
	pace     pace          // The pace of those reads.
	stop     int           // Cancel the call after this many bytes of the response.
	leave    time.Duration // Cancel the call after this long.

	// These stay in the driver.
	began   func()
	lateEnd time.Duration // Go only: end the request of a GET this long after its head.
	trailer bool          // Go only: end the upload with a trailer.
}

func (c call) withDefaults() call {
	c.read = cmp.Or(c.read, 64<<10)
	c.stop = cmp.Or(c.stop, math.MaxInt32)
	c.leave = cmp.Or(c.leave, time.Hour)
	if c.began == nil {
		c.began = func() {}
	}
	return c
}

func (c call) line(id int) string {
	return fmt.Sprintf("%d\t%s\t%s\t%s\t%s\t%s\t%d\t%d\t%d\t%d\t%d\t%d\n",
		id, c.client, c.protocol, c.url, c.upload, c.header,
		c.read, c.pace.fast, c.pace.slow, c.pace.rate, c.stop, c.leave.Milliseconds())
}

// copy reads a body as the call says.
func (c call) copy(to io.Writer, body io.Reader) error {
	buffer := make([]byte, c.read)
	for total := 0; total < c.stop; {
		n, err := body.Read(buffer)
		total += n
		if _, err := to.Write(buffer[:n]); err != nil {
			return err
		}
		if err == io.EOF {
			break
		} else if err != nil {
			return fmt.Errorf("after %d bytes: %w", total, err)
		}
		if total > c.pace.fast && total <= c.pace.fast+c.pace.slow {
			time.Sleep(time.Duration(n) * time.Second / time.Duration(c.pace.rate))
		}
	}
	return nil
}

func (c call) consume(body io.Reader) (string, error) {
	sum := sha256.New()
	err := c.copy(sum, body)
	return fmt.Sprintf("%x", sum.Sum(nil)), err
}
