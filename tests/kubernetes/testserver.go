// Package testserver takes the place of Kubernetes' package of that name, which embeds an etcd.
// Each test gets a store of its own, which `$STORE_CMD PORT DIR [FLAG]` must serve on loopback.
package testserver

import (
	"net"
	"os"
	"os/exec"
	"strconv"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/kubernetes"
	"go.etcd.io/etcd/server/v3/embed"
	"go.uber.org/zap"
	recorders "k8s.io/apiserver/pkg/storage/testing"
)

func NewTestConfig(testing.TB) *embed.Config {
	return embed.NewConfig()
}

func RunEtcd(t testing.TB, config *embed.Config) *kubernetes.Client {
	address := freeAddress(t)
	store := exec.Command(os.Getenv("STORE_CMD"), strconv.Itoa(address.Port), t.TempDir())
	if config != nil && config.ExperimentalWatchProgressNotifyInterval > 0 {
		interval := config.ExperimentalWatchProgressNotifyInterval.String()
		store.Args = append(store.Args, "--experimental-watch-progress-notify-interval="+interval)
	}
	must(t, store.Start())
	t.Cleanup(func() {
		store.Process.Kill()
		store.Wait()
	})
	awaitListener(t, address)

	client, err := kubernetes.New(clientv3.Config{Endpoints: []string{address.String()}, Logger: zap.NewNop()})
	must(t, err)
	t.Cleanup(func() { client.Close() })
	_, err = client.KV.Get(t.Context(), "/") // This waits until the store has a leader.
	must(t, err)
	// Some tests count the calls that they make.
	client.KV = recorders.NewKVRecorder(client.KV)
	client.Kubernetes = recorders.NewKubernetesRecorder(client.Kubernetes)
	return client
}

func freeAddress(t testing.TB) *net.TCPAddr {
	holder, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer holder.Close()
	return holder.Addr().(*net.TCPAddr)
}

func awaitListener(t testing.TB, address net.Addr) {
	for began := time.Now(); time.Since(began) < time.Minute; time.Sleep(20 * time.Millisecond) {
		if link, err := net.Dial("tcp", address.String()); err == nil {
			link.Close()
			return
		}
	}
	t.Fatalf("nothing listens on %s", address)
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
