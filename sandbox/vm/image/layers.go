package image

import (
	"archive/tar"
	"fmt"
	"io"
	"path"
	"strings"
)

// node is a file of the merged layers. An entry is known by its position among all the layers' entries.
type node struct {
	children map[string]*node
	layer    int // the last layer that wrote it, or anything beneath it
	content  int // the entry that holds its header and bytes; for a hard link, the one linked to
}

// flatten visits the files that are left once each layer is laid over those before it.
func flatten(layers []*io.SectionReader, visit visitor) error {
	root := &node{}
	if err := walkLayers(layers, func(layer, entry int, header *tar.Header, _ io.Reader) error {
		return root.apply(layer, entry, header)
	}); err != nil {
		return err
	}
	names := map[int][]string{}
	root.collect("/", names)
	return walkLayers(layers, func(_, entry int, header *tar.Header, content io.Reader) error {
		for i, name := range names[entry] {
			if header.Name = name; i > 0 {
				header = &tar.Header{Typeflag: tar.TypeLink, Name: name, Linkname: names[entry][0]}
			}
			if err := visit(header, content); err != nil {
				return err
			}
		}
		return nil
	})
}

func walkLayers(layers []*io.SectionReader, visit func(layer, entry int, header *tar.Header, content io.Reader) error) error {
	entry := 0
	for layer, packed := range layers {
		reader, err := decompress(io.NewSectionReader(packed, 0, packed.Size()))
		if err == nil {
			err = walkArchive(reader, func(header *tar.Header, content io.Reader) error {
				entry++
				return visit(layer, entry, header, content)
			})
			_ = reader.Close()
		}
		if err != nil {
			return fmt.Errorf("layer %d: %w", layer+1, err)
		}
	}
	return nil
}

func (n *node) apply(layer, entry int, header *tar.Header) error {
	dir, name := path.Split(clean(header.Name))
	parent := n.folder(dir, layer)
	hidden, isWhiteout := strings.CutPrefix(name, ".wh.")
	switch old := parent.children[name]; {
	case name == "":
		n.content = entry
	case hidden == ".wh..opq":
		parent.dropOlder(layer)
	case isWhiteout:
		delete(parent.children, hidden)
	case header.Typeflag == tar.TypeDir && old != nil && old.children != nil:
		old.layer, old.content = layer, entry
	case header.Typeflag == tar.TypeDir:
		parent.children[name] = &node{children: map[string]*node{}, layer: layer, content: entry}
	case header.Typeflag == tar.TypeLink:
		dir, target := path.Split(clean(header.Linkname))
		linked := n.folder(dir, layer).children[target]
		if linked == nil || linked.children != nil {
			return fmt.Errorf("%q is a hard link to %q, which is no file", header.Name, header.Linkname)
		}
		parent.children[name] = &node{layer: layer, content: linked.content}
	default:
		parent.children[name] = &node{layer: layer, content: entry}
	}
	return nil
}

// folder finds or makes the folder at a path. As in an overlay, it hides a file of the same name.
func (n *node) folder(dir string, layer int) *node {
	if n.children == nil {
		n.children = map[string]*node{}
	}
	for name := range strings.FieldsFuncSeq(dir, func(r rune) bool { return r == '/' }) {
		if child := n.children[name]; child == nil || child.children == nil {
			n.children[name] = &node{children: map[string]*node{}}
		}
		n = n.children[name]
		n.layer = layer
	}
	return n
}

func (n *node) dropOlder(layer int) {
	for name, child := range n.children {
		if child.dropOlder(layer); child.layer < layer {
			delete(n.children, name)
		}
	}
}

func (n *node) collect(name string, names map[int][]string) {
	names[n.content] = append(names[n.content], name)
	for base, child := range n.children {
		child.collect(path.Join(name, base), names)
	}
}
