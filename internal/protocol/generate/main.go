// Generate writes the JSON Schemas and the reference of verbs from the Go
// types. Its argument is the root of the repository.
package main

import (
	"errors"
	"log"
	"os"
	"path/filepath"
)

const (
	schemaDir = "schemas/json"
	verbsPage = "docs/verbs.md"
)

func main() {
	log.SetFlags(0)
	if len(os.Args) != 2 {
		log.Fatal("usage: generate ROOT")
	}
	if err := write(os.Args[1]); err != nil {
		log.Fatal(err)
	}
}

// generate returns the contents of each file, by its path from the root.
func generate() (map[string][]byte, error) {
	all, err := allSchemas()
	if err != nil {
		return nil, err
	}
	files := map[string][]byte{verbsPage: reference(all)}
	for name, s := range all {
		if files[filepath.Join(schemaDir, name)], err = render(s); err != nil {
			return nil, err
		}
	}
	return files, nil
}

func write(root string) error {
	files, err := generate()
	if err != nil {
		return err
	}
	present, err := filepath.Glob(filepath.Join(root, schemaDir, "*.json"))
	for _, path := range present {
		if files[filepath.Join(schemaDir, filepath.Base(path))] == nil {
			err = errors.Join(err, os.Remove(path))
		}
	}
	for name, data := range files {
		path := filepath.Join(root, name)
		err = errors.Join(err, os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, data, 0o644))
	}
	return err
}
