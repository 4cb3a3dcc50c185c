package image

import (
	"archive/tar"
	"bufio"
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"runtime"
	"strings"

	"github.com/klauspost/compress/zstd"

	"autonomic/sandbox/vm/wire"
)

const maxManifest = 4 << 20

// readContainer visits the files of a `docker save`, OCI or `docker export` tarball.
func readContainer(file string, visit visitor) error {
	if err := flattenContainer(file, visit); err != nil {
		return fmt.Errorf("%s: %w; give a tarball made by `docker save` or `docker export`", file, err)
	}
	return nil
}

func flattenContainer(file string, visit visitor) error {
	whole, err := openUncompressed(file)
	if err != nil {
		return err
	}
	defer whole.Close()
	members := members{}
	if err := walkArchive(whole, func(header *tar.Header, _ io.Reader) error {
		if header.Typeflag == tar.TypeSymlink { // `docker save` links a layer that it holds already
			members[clean(header.Name)] = members[clean(path.Join(path.Dir(header.Name), header.Linkname))]
			return nil
		}
		offset, err := whole.Seek(0, io.SeekCurrent)
		members[clean(header.Name)] = io.NewSectionReader(whole, offset, header.Size)
		return err
	}); err != nil {
		return err
	}
	config, names, err := members.manifest()
	if err != nil {
		return err
	}
	if config == "" {
		return flatten([]*io.SectionReader{io.NewSectionReader(whole, 0, 1<<62)}, visit)
	}
	env, err := members.environment(config)
	if err != nil {
		return err
	}
	layers := make([]*io.SectionReader, len(names))
	for i, name := range names {
		if layers[i] = members[clean(name)]; layers[i] == nil {
			return fmt.Errorf("layer %q is missing", name)
		}
	}
	if err := flatten(layers, visit); err != nil {
		return err
	}
	return visit(&tar.Header{Typeflag: tar.TypeReg, Name: wire.ImageEnv, Mode: 0o644, Size: int64(len(env))}, strings.NewReader(env))
}

// openUncompressed gives random access to a tarball, by way of a nameless copy.
func openUncompressed(file string) (*os.File, error) {
	source, err := os.Open(file)
	if err != nil {
		return nil, err
	}
	defer source.Close()
	reader, err := decompress(source)
	if err != nil {
		return nil, err
	}
	defer reader.Close()
	whole, err := os.CreateTemp("", "container")
	if err != nil {
		return nil, err
	}
	_ = os.Remove(whole.Name())
	if _, err = io.Copy(whole, reader); err == nil {
		_, err = whole.Seek(0, io.SeekStart)
	}
	if err != nil {
		return nil, errors.Join(err, whole.Close())
	}
	return whole, nil
}

// decompress reads gzip, zstd or plain bytes: the three forms that a layer may have.
func decompress(r io.Reader) (io.ReadCloser, error) {
	buffered := bufio.NewReader(r)
	switch magic, _ := buffered.Peek(4); {
	case bytes.HasPrefix(magic, []byte("\x1f\x8b")):
		return gzip.NewReader(buffered)
	case string(magic) == "\x28\xb5\x2f\xfd":
		decoder, err := zstd.NewReader(buffered)
		if err != nil {
			return nil, err
		}
		return decoder.IOReadCloser(), nil
	}
	return io.NopCloser(buffered), nil
}

// members are the files of the outer tarball.
type members map[string]*io.SectionReader

// manifest names the image's configuration and layers. A plain file tree has neither.
func (m members) manifest() (config string, layers []string, err error) {
	switch {
	case m["/etc"] != nil:
		return "", nil, nil
	case m["/manifest.json"] != nil:
		var images []struct {
			Config string
			Layers []string
		}
		if err := m.decode("manifest.json", &images); err != nil {
			return "", nil, err
		}
		if len(images) != 1 {
			return "", nil, fmt.Errorf("it holds %d images, not one", len(images))
		}
		return images[0].Config, images[0].Layers, nil
	case m["/index.json"] != nil:
		return m.ociManifest()
	}
	return "", nil, nil
}

type descriptor struct {
	Digest   string
	Platform struct{ Architecture string }
}

func (d descriptor) member() string { return "blobs/" + strings.Replace(d.Digest, ":", "/", 1) }

func (m members) ociManifest() (config string, layers []string, err error) {
	name := "index.json"
	for range 4 { // indexes may nest
		var document struct {
			Manifests, Layers []descriptor
			Config            descriptor
		}
		if err := m.decode(name, &document); err != nil {
			return "", nil, err
		}
		if document.Config.Digest != "" {
			for _, layer := range document.Layers {
				layers = append(layers, layer.member())
			}
			return document.Config.member(), layers, nil
		}
		var fitting []string
		for _, image := range document.Manifests {
			if arch := image.Platform.Architecture; arch == "" || arch == runtime.GOARCH {
				fitting = append(fitting, image.member())
			}
		}
		if len(fitting) != 1 {
			return "", nil, fmt.Errorf("it holds %d images for %s, not one", len(fitting), runtime.GOARCH)
		}
		name = fitting[0]
	}
	return "", nil, errors.New("its indexes nest too deeply")
}

// environment is the image's ENV, in the form of wire.ImageEnv.
func (m members) environment(config string) (string, error) {
	var image struct {
		Architecture string
		Config       struct{ Env []string }
	}
	if err := m.decode(config, &image); err != nil {
		return "", err
	}
	if image.Architecture != "" && image.Architecture != runtime.GOARCH {
		return "", fmt.Errorf("the image is for %q, and this machine is %s", image.Architecture, runtime.GOARCH)
	}
	return strings.Join(image.Config.Env, "\x00"), nil
}

func (m members) decode(name string, into any) error {
	member := m[clean(name)]
	if member == nil {
		return fmt.Errorf("%q is missing", name)
	}
	if err := json.NewDecoder(io.NewSectionReader(member, 0, maxManifest)).Decode(into); err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	return nil
}
