package state

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"vipd/internal/kube"
)

// What vipd-kube has told the daemon has a file of its own, since it is large and changes
// often. The API server has the original, so a file that cannot be read is only replaced.
const (
	factsName   = "kubernetes.json"
	factsFormat = 1
)

type factsFile struct {
	Format int `json:"format"`
	kube.Facts
}

// LoadFacts reads the facts in dir. With no file, there are none.
func LoadFacts(dir string) (kube.Facts, error) {
	path := filepath.Join(dir, factsName)
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return kube.Facts{}, nil
	}
	var file factsFile
	if err == nil {
		err = json.Unmarshal(data, &file)
	}
	if err == nil && file.Format != factsFormat {
		err = fmt.Errorf("it has format %d", file.Format)
	}
	if err != nil {
		return kube.Facts{}, fmt.Errorf("cannot read %s, so this host knows nothing of its Node until vipd-kube tells it: %w", path, err)
	}
	return file.Facts, nil
}

// SaveFacts replaces the facts in dir atomically.
func SaveFacts(dir string, facts kube.Facts) error {
	data, err := json.Marshal(factsFile{factsFormat, facts})
	if err == nil {
		err = replace(filepath.Join(dir, factsName), append(data, '\n'))
	}
	if err != nil {
		return fmt.Errorf("cannot store what vipd-kube has told this host, so it will not outlast a restart: %w", err)
	}
	return nil
}
