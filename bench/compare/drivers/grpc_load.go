// Command grpc-load makes one kind of call for a fixed time, with etcd's own client, and checks each
// reply. It has the calls that etcd's `benchmark` lacks, such as those of Kubernetes.
//
// It prints "ready" once it has prepared, waits for a line, runs, and prints its figures as JSON.
package main

import (
	"bufio"
	"context"
	"crypto/tls"
	"encoding/json"
	"flag"
	"fmt"
	"log"
	"math/rand"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	etcd "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc/metadata"
)

var (
	name     = flag.String("call", "", "put, get, get-limit, update, page, events or renew")
	urls     = flag.String("urls", "", "the nodes, with commas between; each gets one connection")
	token    = flag.String("token", "", "an access token")
	seconds  = flag.Int("seconds", 1, "how long to start new calls for")
	inFlight = flag.Int("in-flight", 256, "calls at once")
	keys     = flag.Int("keys", 0, "how many keys there are, from key-0000000 on")
	size     = flag.Int("value-bytes", 256, "the size of their values")
	pageKeys = flag.Int("page-keys", 500, "the size of a page")
	watches  = flag.Int("watches", 1000, "how many watches get each event")

	clients    []*etcd.Client
	background = context.Background()
)

const updateBytes = 2048

// A call returns whether the reply was the expected one.
type call func(context.Context) (bool, error)

// Each of these prepares the calls of one worker.
var workers = map[string]func(*etcd.Client, int) call{
	"put":       put,
	"get":       func(c *etcd.Client, _ int) call { return get(c) },
	"get-limit": func(c *etcd.Client, _ int) call { return get(c, etcd.WithLimit(1)) },
	"update":    update,
	"page":      page,
	"events":    events,
	"renew":     renew,
}

func must[T any](result T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return result
}

func key(number int) string { return fmt.Sprintf("key-%07d", number) }

func randomValue(bytes int) string {
	data := make([]byte, bytes/2)
	rand.Read(data)
	return fmt.Sprintf("%x", data)
}

func put(c *etcd.Client, _ int) call {
	value := randomValue(*size)
	return func(ctx context.Context) (bool, error) {
		reply, err := c.Put(ctx, key(rand.Intn(*keys)), value)
		return err == nil && reply.Header.Revision > 0, err
	}
}

func get(c *etcd.Client, options ...etcd.OpOption) call {
	return func(ctx context.Context) (bool, error) {
		reply, err := c.Get(ctx, key(rand.Intn(*keys)), options...)
		return err == nil && len(reply.Kvs) == 1 && len(reply.Kvs[0].Value) == *size, err
	}
}

func update(c *etcd.Client, worker int) call {
	object, value := fmt.Sprintf("/registry/pods/default/pod-%d", worker), randomValue(updateBytes)
	revision := must(c.Put(background, object, value)).Header.Revision
	return func(ctx context.Context) (bool, error) {
		reply, err := c.Txn(ctx).If(etcd.Compare(etcd.ModRevision(object), "=", revision)).
			Then(etcd.OpPut(object, value)).Else(etcd.OpGet(object)).Commit()
		if err != nil {
			return false, err
		}
		revision = reply.Header.Revision
		return reply.Succeeded, nil
	}
}

// page reads from a random key to the end of the range, as a list that continues does.
func page(c *etcd.Client, _ int) call {
	options := []etcd.OpOption{etcd.WithRange("key."), etcd.WithLimit(int64(*pageKeys))}
	return func(ctx context.Context) (bool, error) {
		first := rand.Intn(*keys - *pageKeys)
		reply, err := c.Get(ctx, key(first), options...)
		return err == nil && len(reply.Kvs) == *pageKeys && reply.Count == int64(*keys-first), err
	}
}

var (
	watching  sync.Once
	delivered = make(chan struct{}, 1<<16) // Gets one for each put's worth of events.
)

// events puts a watched key, and waits until as many more events have come as there are watches.
func events(c *etcd.Client, worker int) call {
	watching.Do(startWatches)
	watched, value := fmt.Sprintf("watched-%d", worker), randomValue(*size)
	return func(ctx context.Context) (bool, error) {
		if _, err := c.Put(ctx, watched, value); err != nil {
			return false, err
		}
		select {
		case <-delivered:
			return true, nil
		case <-ctx.Done():
			return false, ctx.Err()
		}
	}
}

func startWatches() {
	var count atomic.Int64
	for number := range *watches {
		c := clients[number%len(clients)]
		replies := c.Watch(background, "watched-", etcd.WithPrefix(), etcd.WithCreatedNotify())
		<-replies
		go func() {
			for reply := range replies {
				must(0, reply.Err())
				for range reply.Events {
					if count.Add(1)%int64(*watches) == 0 {
						delivered <- struct{}{}
					}
				}
			}
		}()
	}
}

func renew(c *etcd.Client, _ int) call {
	lease := must(c.Grant(background, 3600)).ID
	return func(ctx context.Context) (bool, error) {
		reply, err := c.KeepAliveOnce(ctx, lease)
		return err == nil && reply.TTL > 0, err
	}
}

func connect() {
	if *token != "" {
		background = metadata.AppendToOutgoingContext(background, "token", *token)
	}
	for _, url := range strings.Split(*urls, ",") {
		config := etcd.Config{Endpoints: []string{url}}
		if strings.HasPrefix(url, "https:") {
			config.TLS = &tls.Config{InsecureSkipVerify: true} // Like `wrk`, it trusts our own nodes.
		}
		clients = append(clients, must(etcd.New(config)))
		must(clients[len(clients)-1].Get(background, key(0)))
	}
}

// repeat returns how long each call took. Each has a deadline, as Kubernetes' calls do.
func repeat(each call, until time.Time) (times []time.Duration) {
	for began := time.Now(); began.Before(until); began = time.Now() {
		ctx, cancel := context.WithTimeout(background, time.Minute)
		if !must(each(ctx)) {
			log.Fatalf("a reply to %s was not the expected one", *name)
		}
		cancel()
		times = append(times, time.Since(began))
	}
	return times
}

func inParallel(work func(worker int)) {
	var group sync.WaitGroup
	group.Add(*inFlight)
	for worker := range *inFlight {
		go func() {
			defer group.Done()
			work(worker)
		}()
	}
	group.Wait()
}

func main() {
	flag.Parse()
	prepare, known := workers[*name]
	if !known {
		log.Fatalf("there is no call named %q", *name)
	}
	connect()
	calls := make([]call, *inFlight)
	inParallel(func(worker int) { calls[worker] = prepare(clients[worker%len(clients)], worker) })
	fmt.Println("ready")
	must(bufio.NewReader(os.Stdin).ReadString('\n'))

	began, times := time.Now(), make([][]time.Duration, *inFlight)
	until := began.Add(time.Duration(*seconds) * time.Second)
	inParallel(func(worker int) { times[worker] = repeat(calls[worker], until) })
	took, all := time.Since(began), slices.Concat(times...)
	slices.Sort(all)
	must(0, json.NewEncoder(os.Stdout).Encode(map[string]any{
		"calls":     len(all),
		"seconds":   took.Seconds(),
		"median_us": all[len(all)/2].Microseconds(),
		"p99_us":    all[len(all)*99/100].Microseconds(),
	}))
}
