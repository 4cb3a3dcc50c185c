package osv

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"syscall"
	"time"
)

// Cache is a folder of databases. Any number of goroutines and processes may share it.
type Cache struct {
	// Dir is the folder. It is created on first use.
	Dir string
	// URL is a mirror of OSV's export. Empty selects OSV's own.
	URL string
	// MaxAge is the age past which a database must be refreshed before use. At zero, it always must.
	MaxAge time.Duration
	// Progress, if set, is called as a download proceeds.
	Progress func(Progress)
}

// Progress describes a download.
type Progress struct {
	Ecosystem Ecosystem
	// Done and Total count bytes. Total is negative when the server does not say.
	Done, Total int64
	// Indexing is set once all of it has arrived.
	Indexing bool
	// Finished marks the last call for a download, whether or not it succeeded.
	Finished bool
}

// ErrMissing means that an ecosystem's database has not been fetched.
var ErrMissing = errors.New("is missing")

// Open returns an ecosystem's database, first fetching it if it is missing, stale or damaged.
func (c *Cache) Open(ctx context.Context, ecosystem Ecosystem) (*Index, error) {
	if index, err := c.openFresh(ecosystem); err == nil {
		return index, nil
	}
	unlock, err := c.lock(ctx, ecosystem)
	if err != nil {
		return nil, err
	}
	defer unlock()
	index, why := c.openFresh(ecosystem) // whoever held the lock may have fetched it
	if why == nil {
		return index, nil
	}
	if err := c.refresh(ctx, ecosystem); err != nil {
		return nil, fmt.Errorf("the %s advisory database %w, and %w; %s", ecosystem, why, err, Remedy)
	}
	return openIndex(c.path(ecosystem))
}

// Remedy says how to get a usable database.
const Remedy = "run `autonomic osv update` with a network, or `autonomic osv update --from DIR` without one"

// Status describes an ecosystem's database without fetching it. The error says why a scan could
// not use it as it is, in words that follow "the database". A stale one has both results.
func (c *Cache) Status(ecosystem Ecosystem) (Info, error) {
	index, err := c.open(ecosystem)
	if err != nil {
		return Info{Ecosystem: ecosystem}, err
	}
	defer index.Close()
	return index.Info, c.checkAge(index.Info)
}

// Update brings an ecosystem's database up to date, whatever its age.
func (c *Cache) Update(ctx context.Context, ecosystem Ecosystem) error {
	return c.replace(ctx, ecosystem, func() error { return c.refresh(ctx, ecosystem) })
}

// Import replaces an ecosystem's database with the records in an all.zip.
func (c *Cache) Import(ctx context.Context, ecosystem Ecosystem, archive string) error {
	return c.replace(ctx, ecosystem, func() error {
		file, err := os.Open(archive)
		if errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("%s %w: there is no such file", archive, ErrNoRecords)
		}
		if err != nil {
			return err
		}
		defer func() { _ = file.Close() }()
		return c.rebuild(ctx, ecosystem, file, archive)
	})
}

func (c *Cache) replace(ctx context.Context, ecosystem Ecosystem, write func() error) error {
	unlock, err := c.lock(ctx, ecosystem)
	if err != nil {
		return err
	}
	defer unlock()
	if err := write(); err != nil {
		return fmt.Errorf("the %s advisory database is unchanged: %w", ecosystem, err)
	}
	return nil
}

func (c *Cache) path(ecosystem Ecosystem) string {
	return filepath.Join(c.Dir, string(ecosystem)+".index")
}

func (c *Cache) open(ecosystem Ecosystem) (*Index, error) {
	index, err := openIndex(c.path(ecosystem))
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, ErrMissing
	case errors.Is(err, errDamaged), errors.Is(err, errNewer):
		return nil, err
	case err != nil:
		return nil, fmt.Errorf("cannot be read (%w)", err)
	case index.Ecosystem != ecosystem:
		index.Close()
		return nil, errDamaged
	}
	return index, nil
}

func (c *Cache) openFresh(ecosystem Ecosystem) (*Index, error) {
	index, err := c.open(ecosystem)
	if err != nil {
		return nil, err
	}
	if err := c.checkAge(index.Info); err != nil {
		index.Close()
		return nil, err
	}
	return index, nil
}

func (c *Cache) checkAge(info Info) error {
	if time.Since(info.Updated) > c.MaxAge {
		return fmt.Errorf("is stale (%s old, and immune.osv_max_age_days is %g)", info.Age(), math.Round(c.MaxAge.Hours()/24*1e6)/1e6)
	}
	return nil
}

// Age words the time since the last update, such as "3 days".
func (i Info) Age() string {
	switch age := time.Since(i.Updated); {
	case age >= 48*time.Hour:
		return fmt.Sprintf("%d days", age/(24*time.Hour))
	case age >= 2*time.Hour:
		return fmt.Sprintf("%d hours", age/time.Hour)
	default:
		return fmt.Sprintf("%d min", max(age/time.Minute, 0))
	}
}

// lock admits one writer of an ecosystem's database, unless a newer release owns it.
func (c *Cache) lock(ctx context.Context, ecosystem Ecosystem) (unlock func(), err error) {
	if _, err := c.Status(ecosystem); errors.Is(err, errNewer) {
		return nil, fmt.Errorf("%s %w; upgrade, or delete the file", c.path(ecosystem), err)
	}
	var file *os.File
	if err = os.MkdirAll(c.Dir, 0o700); err == nil {
		file, err = os.OpenFile(c.path(ecosystem)+".lock", os.O_RDWR|os.O_CREATE, 0o600)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot update the %s advisory database: %w; check immune.osv_cache_dir", ecosystem, err)
	}
	for {
		err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
		if err == nil {
			return func() { _ = file.Close() }, nil
		}
		if !errors.Is(err, syscall.EWOULDBLOCK) || ctx.Err() != nil {
			return nil, errors.Join(ctx.Err(), fmt.Errorf("cannot lock %s: %w", file.Name(), err), file.Close())
		}
		time.Sleep(20 * time.Millisecond)
	}
}
