package main

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"compress/gzip"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"
)

// file is one file of an archive or a package.
type file struct {
	name string
	mode fs.FileMode
	data []byte
}

// writeArchive writes a .zip for Windows and a .tar.gz for other systems. It returns the file name.
func writeArchive(outDir string, b *build) (string, error) {
	folder := strings.Join([]string{"delayer", b.version, b.os, b.arch}, "_")
	name := folder + ".tar.gz"
	encode := encodeTarGz
	if b.os == "windows" {
		name = folder + ".zip"
		encode = encodeZip
	}
	data, err := encode(folder, b.files(), b.commitTime)
	if err != nil {
		return "", err
	}
	return name, os.WriteFile(filepath.Join(outDir, name), data, 0o644)
}

func encodeTarGz(folder string, files []file, modified time.Time) ([]byte, error) {
	var out bytes.Buffer
	compressor := gzip.NewWriter(&out)
	w := tar.NewWriter(compressor)
	for _, f := range files {
		header := &tar.Header{
			Name:    folder + "/" + f.name,
			Mode:    int64(f.mode),
			Size:    int64(len(f.data)),
			ModTime: modified,
		}
		if err := w.WriteHeader(header); err != nil {
			return nil, err
		}
		if _, err := w.Write(f.data); err != nil {
			return nil, err
		}
	}
	err := errors.Join(w.Close(), compressor.Close())
	return out.Bytes(), err
}

func encodeZip(folder string, files []file, modified time.Time) ([]byte, error) {
	var out bytes.Buffer
	w := zip.NewWriter(&out)
	for _, f := range files {
		header := &zip.FileHeader{Name: folder + "/" + f.name, Method: zip.Deflate, Modified: modified}
		header.SetMode(f.mode)
		entry, err := w.CreateHeader(header)
		if err != nil {
			return nil, err
		}
		if _, err := entry.Write(f.data); err != nil {
			return nil, err
		}
	}
	err := w.Close()
	return out.Bytes(), err
}

// writeFiles writes files into a directory. It sets each mode explicitly, so that the builder's
// umask has no effect.
func writeFiles(dir string, files []file, modified time.Time) error {
	for _, f := range files {
		path := filepath.Join(dir, f.name)
		if err := os.WriteFile(path, f.data, f.mode); err != nil {
			return err
		}
		if err := os.Chmod(path, f.mode); err != nil {
			return err
		}
		if err := os.Chtimes(path, modified, modified); err != nil {
			return err
		}
	}
	return nil
}
