package immune

import (
	"os"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// stamp changes whenever a file or folder does. It rests on the inode's change time, which no
// unprivileged process can set back. The zero stamp vouches for nothing.
type stamp struct {
	device, inode uint64
	size, changed int64
}

type stamped struct {
	name  string
	stamp stamp
}

// stampOf withholds the stamp of something that could change again within the same tick of the file system's clock.
func (t *tree) stampOf(stat *unix.Stat_t) stamp {
	changed, tick := time.Unix(stat.Ctim.Unix()), 25*time.Millisecond
	if changed.Nanosecond() == 0 {
		tick = 2 * time.Second
	}
	if t.began.Sub(changed) < tick {
		return stamp{}
	}
	return stamp{uint64(stat.Dev), stat.Ino, stat.Size, changed.UnixNano()} //nolint:unconvert // Dev's type varies by system
}

func (t *tree) stampFile(file *os.File) stamp {
	var stat unix.Stat_t
	if unix.Fstat(int(file.Fd()), &stat) != nil {
		return stamp{}
	}
	return t.stampOf(&stat)
}

// still reports whether a path has the stamp that it had.
func (t *tree) still(name string, was stamp) bool {
	var stat unix.Stat_t
	return was != stamp{} && unix.Fstatat(int(t.top.Fd()), name, &stat, unix.AT_SYMLINK_NOFOLLOW) == nil && t.stampOf(&stat) == was
}

// allStill is most of what an unchanged workspace costs, so a large one is shared among the cores.
func (t *tree) allStill(paths []stamped) bool {
	var changed atomic.Bool
	var checks sync.WaitGroup
	for share := range slices.Chunk(paths, max(len(paths)/runtime.GOMAXPROCS(0)+1, 500)) {
		checks.Go(func() {
			for i := 0; i < len(share) && !changed.Load(); i++ {
				if !t.still(share[i].name, share[i].stamp) {
					changed.Store(true)
				}
			}
		})
	}
	checks.Wait()
	return !changed.Load()
}
