package main

import (
	"bytes"
	"cmp"
	"context"
	"flag"
	"fmt"
	"os"
	"slices"
	"time"

	"autonomic/memory"
	"autonomic/memory/embedding"
	"autonomic/test/need"
	"autonomic/test/recall"
)

var (
	_ = suite("memory", benchMemory)

	memoryProjects = flag.Int("memory-projects", 1000, "projects of 1,000 facts each")
	memoryLarge    = flag.Int("memory-large", 100_000, "facts in the one large project")
	memoryDir      = flag.String("memory-dir", "", "keep the loaded facts in this folder, and use them again")
)

func benchMemory(b *bench) {
	if err := memory.Available(memory.Options{}); err != nil {
		b.row("memory", "skipped: "+err.Error(), "")
		return
	}
	benchRecall(b)
	benchRouting(b)
}

func (b *bench) openMemory(options memory.Options) *memory.Store {
	store, err := memory.Open(context.Background(), options)
	b.must(err)
	b.Cleanup(func() { _ = store.Close() })
	return store
}

func benchRecall(b *bench) {
	ctx, data, options := context.Background(), need.DataDir("memory"), memory.Options{Dir: b.TempDir()}
	if _, err := os.Stat(data); err != nil {
		b.row("recall@10", "skipped: the data beside the checkout is absent", "")
		return
	}
	store := b.openMemory(options)
	questions, err := recall.Load(ctx, store, data)
	b.must(err)
	share, err := recall.AtTen(ctx, store, questions)
	b.must(err)
	b.row("LoCoMo recall@10, full text", fmt.Sprintf("%.3f", share), "at least 0.63; BM25 0.626")

	url, stop, err := recall.Serve()
	if err != nil {
		b.row("LoCoMo recall@10, with embeddings", "skipped: "+err.Error(), "")
		return
	}
	defer stop()
	options.Embedder, err = embedding.New(url, "", "")
	b.must(err)
	store = b.openMemory(options)
	_, err = store.Embed(ctx)
	b.must(err)
	share, err = recall.AtTen(ctx, store, questions)
	b.must(err)
	b.row("LoCoMo recall@10, with embeddings", fmt.Sprintf("%.3f", share), "at least 0.72")
}

// benchRouting uses synthetic facts and vectors of 384 dimensions, so no embedding call is in its times.
func benchRouting(b *bench) {
	options := memory.Options{Dir: cmp.Or(*memoryDir, b.TempDir()), MinConfidence: 0.3, MaxFactsPerReader: 100, Embedder: &recall.Hashed{}}
	store := b.openMemory(options)
	options.ExactSearch = true
	exact := b.openMemory(options)

	project := func(i int) string { return fmt.Sprint("project-", i%max(*memoryProjects, 1)) }
	sizes := map[string]int{"large": *memoryLarge}
	for i := range *memoryProjects {
		sizes[project(i)] = 1000
	}
	loadFacts(b, store, sizes)
	total := *memoryProjects*1000 + *memoryLarge
	timeRouting(b, store, exact, fmt.Sprintf("1,000 of %d facts", total), func(i int) string { return project(i * 7) })
	timeRouting(b, store, exact, fmt.Sprintf("%d of %d facts", *memoryLarge, total), func(int) string { return "large" })
}

func loadFacts(b *bench, store *memory.Store, sizes map[string]int) {
	ctx := context.Background()
	holdings, err := store.Holdings(ctx)
	b.must(err)
	for _, h := range holdings {
		delete(sizes, h.Key)
	}
	start, added := time.Now(), 0
	for key, size := range sizes {
		var lines bytes.Buffer
		texts := recall.NewSynthetic(uint64(added) + 1)
		for i := range size {
			// One fact in twenty is too doubtful to be routed.
			fmt.Fprintf(&lines, `{"text": %q, "confidence": %d}`+"\n", texts.Text(12+i%13), min(i%20, 1))
		}
		_, err := store.Import(ctx, key, &lines, memory.Keys{Project: key})
		b.must(err)
		added += size
	}
	if added > 0 {
		b.row(fmt.Sprintf("import %d facts", added), time.Since(start), "")
	}
	start = time.Now()
	embedded, err := store.Embed(ctx)
	b.must(err)
	if embedded > 0 {
		b.row(fmt.Sprintf("store and index %d vectors", embedded), time.Since(start), "")
	}
}

func timeRouting(b *bench, store, exact *memory.Store, what string, project func(int) string) {
	const warmUp, timed, compared = 50, 500, 200
	texts := recall.NewSynthetic(0)
	route := func(store *memory.Store, i int, task string) []memory.Item {
		routed, err := store.Route(context.Background(), memory.Keys{Project: project(i)}, task, memory.Budget{Reader: fmt.Sprint(time.Now())})
		b.must(err)
		return routed.Items
	}
	var samples []time.Duration
	for i := range warmUp + timed {
		task, start := texts.Text(8), time.Now()
		route(store, i, task)
		samples = append(samples, time.Since(start))
	}
	agreed, total := 0, 0
	for i := range compared {
		task := texts.Text(8)
		ours := route(store, i, task)
		for _, want := range route(exact, i, task) {
			if total++; slices.ContainsFunc(ours, func(item memory.Item) bool { return item.ID == want.ID }) {
				agreed++
			}
		}
	}
	b.row("route_task p50, "+what, percentile(samples[warmUp:], 50), "")
	b.row("route_task p95, "+what, percentile(samples[warmUp:], 95), "under 20ms")
	b.row("top ten shared with exact search, "+what, fmt.Sprintf("%.2f%% of %d", 100*float64(agreed)/float64(total), total), "at least 99%")
}
