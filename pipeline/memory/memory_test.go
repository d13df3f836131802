package memory

import (
	"math"
	"testing"
	"testing/fstest"

	"pgtandem/cmd/tests/testkit"
)

func TestTheLeastLimitIsFound(t *testing.T) {
	const none, mB = math.MaxInt, 1 << 20
	type files = map[string]string
	for name, c := range map[string]struct {
		files                    files
		addressSpace, data, want int
	}{
		"machine":            {nil, none, none, 8192 * mB},
		"v2 without a limit": {files{"proc/self/cgroup": "0::/a\n", "sys/fs/cgroup/a/memory.max": "max\n"}, none, none, 8192 * mB},
		"v2 above the process's": {files{
			"proc/self/cgroup": "0::/a/b\n", "sys/fs/cgroup/a/b/memory.max": "2097152\n", "sys/fs/cgroup/a/memory.high": "1048576\n",
		}, none, none, mB},
		"v1 in a container": {files{
			"proc/self/cgroup": "5:cpu:/docker/x\n4:memory:/docker/x\n", "sys/fs/cgroup/memory/memory.limit_in_bytes": "1048576\n",
		}, none, none, mB},
		"address space": {nil, 1400 * mB, none, 300 * mB},
		"data":          {nil, none, 500 * mB, 300 * mB},
	} {
		root := fstest.MapFS{
			"proc/meminfo":     {Data: []byte("MemTotal:  8388608 kB\n")},
			"proc/self/status": {Data: []byte("VmSize:\t1024000 kB\nVmData:\t102400 kB\n")},
		}
		for file, text := range c.files {
			root[file] = &fstest.MapFile{Data: []byte(text)}
		}
		testkit.WantEqual(t, name, find(root, c.addressSpace, c.data), c.want)
	}
}

func TestClaimsTakeTurns(t *testing.T) {
	b := NewBudget(100)
	claims, woken := map[string]*Claim{}, ""
	grow := func(name string, bytes int, want bool) {
		t.Helper()
		if claims[name] == nil {
			claims[name] = new(b.NewClaim())
		}
		testkit.MustEqual(t, name+" got it", claims[name].Grow(bytes, name == "urgent", func() { woken += name + " " }), want)
	}
	grow("holder", 60, true)
	grow("first", 90, false)
	grow("second", 10, false) // it would fit
	grow("urgent", 50, false)
	claims["holder"].Set(0)
	testkit.MustEqual(t, "woken", woken, "urgent ")
	grow("urgent", 50, true)
	claims["first"].Withdraw()
	testkit.MustEqual(t, "woken", woken, "urgent second ")
	grow("second", 10, true)
}

func TestAClaimThatLastingThingsKeepOutHoldsUpNobody(t *testing.T) {
	s := Divide(200, 0)
	s.Statements.Add(50)
	large, small, woken := s.Messages.NewClaim(), s.Messages.NewClaim(), false
	testkit.MustEqual(t, "the large one got it", large.Grow(80, false, func() { woken = true }), false)
	testkit.MustEqual(t, "the small one got it", small.Grow(10, false, nil), true)
	s.Statements.Add(-50)
	testkit.MustEqual(t, "woken", woken, true)
}
