package main

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"gopkg.in/yaml.v3"

	"pgtandem/cmd/tests/testkit"
	"pgtandem/conf"
	"pgtandem/deploy/sandbox"
)

// A resource has the fields of the example's resources that must agree with something else.
type resource struct {
	Kind       string
	Metadata   struct{ Name string }
	Data       map[string]string
	StringData map[string]string `yaml:"stringData"`
	Spec       struct {
		Replicas    int
		ServiceName string `yaml:"serviceName"`
		Template    struct{ Spec pod }
		Ports       []struct {
			TargetPort string `yaml:"targetPort"`
		}
	}
}

type pod struct {
	GraceSeconds int `yaml:"terminationGracePeriodSeconds"`
	Security     struct {
		User int `yaml:"runAsUser"`
	} `yaml:"securityContext"`
	Containers []struct {
		Env   []struct{ Name string }
		Ports []struct {
			Name   string
			Number int `yaml:"containerPort"`
		}
		Readiness probe `yaml:"readinessProbe"`
		Liveness  probe `yaml:"livenessProbe"`
		Mounts    []struct {
			Path string `yaml:"mountPath"`
		} `yaml:"volumeMounts"`
	}
	Volumes []struct {
		Projected struct {
			Sources []struct {
				ConfigMap struct{ Name string } `yaml:"configMap"`
				Secret    struct {
					Name  string
					Items []struct{ Key, Path string }
				}
			}
		}
	}
}

type probe struct {
	Get           struct{ Path, Port string } `yaml:"httpGet"`
	PeriodSeconds int                         `yaml:"periodSeconds"`
	Failures      int                         `yaml:"failureThreshold"`
}

// A manifest has its resources under keys such as "Secret/pgtandem".
type manifest map[string]resource

func readManifest(t *testing.T) manifest {
	t.Helper()
	m := manifest{}
	for decoder := yaml.NewDecoder(strings.NewReader(testkit.ReadFile(t, "../../deploy/kubernetes.yaml"))); ; {
		var r resource
		err := decoder.Decode(&r)
		if errors.Is(err, io.EOF) {
			return m
		}
		testkit.Must(t, err)
		m[r.Kind+"/"+r.Metadata.Name] = r
	}
}

// mount writes the pod's volume into a new directory, with suffix behind each
// secret, and returns the path of the configuration.
func (m manifest) mount(t *testing.T, p pod, suffix string) string {
	t.Helper()
	dir := t.TempDir()
	for _, source := range p.Volumes[0].Projected.Sources {
		for name, text := range m["ConfigMap/"+source.ConfigMap.Name].Data {
			writeUnder(t, dir, name, text)
		}
		for _, item := range source.Secret.Items {
			text, ok := m["Secret/"+source.Secret.Name].StringData[item.Key]
			testkit.MustEqual(t, "the Secret has "+item.Key, ok, true)
			writeUnder(t, dir, item.Path, text+suffix)
		}
	}
	return filepath.Join(dir, filepath.Base(defaultConfig))
}

// writeUnder writes a file that anyone may read and run, and makes its directories.
func writeUnder(t *testing.T, dir, name, text string) {
	t.Helper()
	path := filepath.Join(dir, name)
	testkit.Must(t, os.MkdirAll(filepath.Dir(path), 0o755))
	testkit.Must(t, os.WriteFile(path, []byte(text), 0o755))
}

// dockerfile returns the group in a pattern for one of the Dockerfile's lines.
func dockerfile(t *testing.T, pattern string) string {
	t.Helper()
	match := regexp.MustCompile("(?m)^" + pattern + "$").FindStringSubmatch(testkit.ReadFile(t, "../../Dockerfile"))
	if match == nil {
		t.Fatalf("the Dockerfile has no line %s", pattern)
	}
	return match[1]
}

func TestTheKubernetesExampleAgreesWithItsConfiguration(t *testing.T) {
	m := readManifest(t)
	set := m["StatefulSet/pgtandem"].Spec
	pod := set.Template.Spec
	container := pod.Containers[0]
	t.Setenv(container.Env[0].Name, "shop")

	_, err := conf.Load(m.mount(t, pod, ""))
	testkit.WantError(t, err, "peer_secret") // the example's secret is public
	cfg, err := conf.Load(m.mount(t, pod, " to something longer"))
	testkit.Must(t, err)
	testkit.WantEqual(t, "the mount", container.Mounts[0].Path, filepath.Dir(defaultConfig))
	testkit.WantEqual(t, "the user", fmt.Sprint(pod.Security.User), dockerfile(t, `USER ([1-9]\d*):\d+`))

	addresses := map[string]string{} // on all interfaces, by the port's name
	for _, port := range container.Ports {
		addresses[port.Name] = fmt.Sprint(":", port.Number)
	}
	front := cfg.Front.Listen[0]
	testkit.WantEqual(t, "the image's ports", ":"+strings.ReplaceAll(dockerfile(t, "EXPOSE (.*)"), " ", " :"), front+" "+cfg.Admin.Listen)
	for _, name := range []string{"pgtandem", set.ServiceName} {
		testkit.WantEqual(t, "the target of "+name, addresses[m["Service/"+name].Spec.Ports[0].TargetPort], front)
	}
	var peers []string
	for i := range set.Replicas {
		peers = append(peers, fmt.Sprintf("pgtandem-%d.%s.shop.svc.cluster.local%s", i, set.ServiceName, front))
	}
	if !slices.Equal(cfg.Front.Peers, peers) {
		t.Errorf("the peers are %q, and the pods %q", cfg.Front.Peers, peers)
	}

	ready := container.Readiness
	if noticed := time.Duration(ready.PeriodSeconds*ready.Failures) * time.Second; noticed >= cfg.Front.DrainDelay {
		t.Errorf("the readiness probe takes %v to fail, and drain_delay is %v", noticed, cfg.Front.DrainDelay)
	}
	// The last clients are disconnected a second after drain_timeout.
	if drain := cfg.Front.DrainDelay + cfg.Front.DrainLinger + cfg.Front.DrainTimeout + time.Second; drain >= time.Duration(pod.GraceSeconds)*time.Second {
		t.Errorf("a drain takes up to %v, and the pod is killed after %d s", drain, pod.GraceSeconds)
	}

	// Without a server a pod must get no clients, and must not be restarted.
	port, err := sandbox.FreePort()
	testkit.Must(t, err)
	admin := fmt.Sprint("127.0.0.1:", port)
	spawn(t, os.Args[0], "run", "-config", writeConfig(t, "127.0.0.1:0", fmt.Sprintf("admin { listen = %q }", admin))).await("msg=started")
	for p, status := range map[probe]int{ready: http.StatusServiceUnavailable, container.Liveness: http.StatusOK} {
		testkit.WantEqual(t, "the port of "+p.Get.Path, addresses[p.Get.Port], cfg.Admin.Listen)
		testkit.WantEqual(t, "the status of "+p.Get.Path, testkit.Get(t, "http://"+admin+p.Get.Path).Status, status)
	}
}
