// The driver of the interoperability suite, which .ci/interop builds and starts. It runs each
// scenario of scenarios.go on each of its routes, with servers of its own, and prints a line for each.
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

var (
	ours      = flag.String("ours", "", "the program built from peers/ours.rs")
	peers     = flag.String("peers", "", "the folder peers")
	classPath = flag.String("class-path", "", "the classes of peers/Visitor.java and OkHttp")
	h2specBin = flag.String("h2spec", "", "the program h2spec")
)

// No scenario measures time. This only ends one that hangs.
const deadline = 150 * time.Second

func main() {
	flag.Parse()
	jobs := choose(flag.Args())
	if err := enterFolder(); err != nil {
		log.Fatal(err)
	}
	ctx, _ := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	// Dying because the output was closed would leave servers behind.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	passed := runAll(ctx, jobs)
	os.RemoveAll(folder)
	fmt.Printf("%d of %d passed\n", passed, len(jobs))
	if passed < len(jobs) || passed == 0 {
		os.Exit(1)
	}
}

// A lane runs its scenarios beside those of the other lanes. Its value is how many at once.
type lane int

const (
	busy    lane = 3   // They use the processor.
	waiting lane = 10  // They wait for some seconds.
	long    lane = 200 // They outlast the default timeouts.
)

type job struct {
	scenario
	route string
}

func (j job) String() string { return j.name + ": " + j.route }

func choose(filters []string) (jobs []job) {
	for _, scenario := range scenarios {
		for _, route := range scenario.routes {
			jobs = append(jobs, job{scenario, route})
		}
	}
	for _, filter := range filters {
		pattern := regexp.MustCompile(filter)
		jobs = slices.DeleteFunc(jobs, func(j job) bool { return !pattern.MatchString(j.String()) })
	}
	return jobs
}

// runAll tells how many jobs passed.
func runAll(ctx context.Context, jobs []job) int {
	visitors := newVisitors()
	// On a loaded machine, a JVM's first handshake can outlast our server's `handshake_timeout`.
	inParallel(2, func(i int) error {
		java := []string{"jdk", "okhttp"}[i]
		if slices.ContainsFunc(jobs, func(j job) bool { return strings.HasPrefix(j.route, java) }) {
			job{scenario{run: sizes}, java + " h2 go"}.try(ctx, visitors)
		}
		return nil
	})

	var passed atomic.Int32
	run := func(j job) {
		start := time.Now()
		if err := j.try(ctx, visitors); err == nil {
			passed.Add(1)
			fmt.Printf("ok   %5.1fs %s\n", time.Since(start).Seconds(), j)
		} else if ctx.Err() == nil {
			reason := strings.Join(strings.Fields(err.Error()), " ")
			fmt.Printf("FAIL %5.1fs %s: %.500s\n", time.Since(start).Seconds(), j, reason)
		}
	}
	var running sync.WaitGroup
	for _, lane := range []lane{busy, waiting, long} {
		running.Go(func() {
			slots := make(chan struct{}, lane)
			for _, j := range jobs {
				if j.lane != lane || ctx.Err() != nil {
					continue
				}
				slots <- struct{}{}
				running.Go(func() {
					run(j)
					<-slots
				})
				// Each begins with a burst, and these should not all come at once.
				if lane == long {
					sleep(ctx, 200*time.Millisecond)
				}
			}
		})
	}
	running.Wait()
	return int(passed.Load())
}

// A trial is one scenario on one route.
type trial struct {
	context.Context
	scenario
	visit     visitor
	servers   []*server // From the visitor's end.
	processes sync.WaitGroup
}

func (j job) try(ctx context.Context, visitors map[string]visitor) error {
	ctx, cancel := context.WithTimeout(ctx, deadline)
	name, hops := parse(j.route)
	t := &trial{Context: ctx, scenario: j.scenario, visit: visitors[name]}
	defer t.processes.Wait()
	defer cancel()

	var next *server
	for _, hop := range slices.Backward(hops) {
		var err error
		if next, err = t.start(hop, next); err != nil {
			return err
		}
		t.servers = slices.Insert(t.servers, 0, next)
	}
	err := j.run(t)
	for _, server := range t.servers {
		text := server.log()
		if _, panicked, ok := strings.Cut(text, "panicked"); ok {
			return fmt.Errorf("%s panicked%s", server.peer, panicked)
		} else if err != nil && text != "" {
			lines := slices.Compact(slices.Sorted(strings.SplitSeq(text, "\n")))
			err = fmt.Errorf("%w [%s: %s]", err, server.peer, strings.Join(lines, "; "))
		}
	}
	return err
}

// call has the route's visitor call `path`, and gives the checksum of the response.
func (t *trial) call(path string, c call) (string, error) {
	first := t.servers[0]
	c.client = first.port + "/" + c.client
	c.protocol = first.protocol
	c.url = first.url() + path
	return t.visit(t, c.withDefaults())
}

func (t *trial) expect(sum, path string, c call) error {
	got, err := t.call(path, c)
	if err == nil && got != sum {
		err = errors.New("wrong checksum")
	}
	if err != nil {
		return fmt.Errorf("%s: %w", strings.TrimSpace(path+" "+c.upload), err)
	}
	return nil
}

func (t *trial) download(size int, c call) error {
	return t.expect(files[file(size)].sum, fmt.Sprint("/", size), c)
}

func (t *trial) echo(size int, query string) error {
	return t.expect(files[file(size)].sum, strings.TrimSuffix("/echo?"+query, "?"), call{upload: file(size)})
}

// inParallel runs `count` jobs at once, and tells how many failed.
func inParallel(count int, job func(i int) error) error {
	errs := make([]error, count)
	var jobs sync.WaitGroup
	for i := range count {
		jobs.Go(func() { errs[i] = job(i) })
	}
	jobs.Wait()
	if errs = slices.DeleteFunc(errs, func(err error) bool { return err == nil }); len(errs) > 0 {
		return fmt.Errorf("%d of %d: %w", len(errs), count, errs[0])
	}
	return nil
}

// beside runs two jobs at once.
func beside(first, second func() error) error {
	result := make(chan error)
	go func() { result <- first() }()
	err := second()
	return cmp.Or(<-result, err)
}

func sleep(ctx context.Context, duration time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(duration):
	}
}
