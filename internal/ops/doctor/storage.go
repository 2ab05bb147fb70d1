package doctor

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/nats-delayer/delayer/internal/ops/embedded"
)

const (
	// storesSubject is where the system account asks every server about its JetStream.
	storesSubject = "$SYS.REQ.SERVER.PING.JSZ"
	// moreAnswersTimeout is how long to wait for one more server, once a server has answered.
	moreAnswersTimeout = 500 * time.Millisecond
	// maxStores limits how many servers are examined.
	maxStores = 100
	// maxStreamFileBytes limits the size of the file in which a server describes a stream.
	maxStreamFileBytes = 1 << 20

	moveStoreAdvice = "stop the server, move its store to a permanent folder, and give that folder as "
)

// store is what is known about the storage of one server.
type store struct {
	embedded.Durability
	// server names the server in a finding.
	server string
	// folderSetting and syncSetting say how the folder and the syncing are changed.
	folderSetting string
	syncSetting   string
}

// checkStorage warns of a store that a reboot or a power loss would cut.
//
// A server describes its store only to its system account. There are two other sources: an embedded
// server's metadata, and this host's own temporary folder.
func (e *exam) checkStorage(ctx context.Context) {
	stores := e.readStores(ctx)
	for _, s := range stores {
		if s.Temporary {
			e.findings.add(storageCheck, Warning, "%s has its store in a temporary folder, which a reboot can empty", s.server).
				fix(moveStoreAdvice + s.folderSetting)
		}
		if s.SyncInterval > 0 {
			e.findings.add(storageCheck, Warning,
				"%s syncs to disk every %s, so a power loss can undo that much of what it acknowledged", s.server, s.SyncInterval).
				fix("restart it with " + s.syncSetting)
		}
	}
	if len(stores) > 0 {
		e.findings.pass(storageCheck, "each server that answered syncs before it acknowledges, to a permanent folder")
		return
	}

	if folder := e.findLogInTemporaryFolder(); folder != "" {
		e.findings.add(storageCheck, Warning, "the log is stored in the temporary folder %s, which a reboot can empty", folder).
			fix(moveStoreAdvice + "store_dir")
	}
	e.findings.add(storageCheck, Skipped, "only a login of the system account can see whether the server has "+
		`a permanent store_dir and "sync_interval: always"`)
}

// readStores returns the stores that this login can see.
func (e *exam) readStores(ctx context.Context) []store {
	if e.conn.IsSystemAccount() {
		stores, _ := ask(ctx, e.asker, e.requestStores)
		return stores
	}
	durability, isEmbedded := embedded.ReadDurability(e.serverMetadata)
	if !isEmbedded || !e.isJetStreamLocal() {
		return nil
	}
	return []store{{
		Durability:    durability,
		server:        "the embedded server",
		folderSetting: "--store",
		syncSetting:   "--sync always",
	}}
}

// storeReply is the part of a server's answer on storesSubject that the doctor uses.
type storeReply struct {
	Server struct{ Name string }
	Data   struct {
		Config struct {
			StoreDir     string        `json:"store_dir"`
			SyncInterval time.Duration `json:"sync_interval"`
			SyncAlways   bool          `json:"sync_always"`
		}
	}
}

// requestStores asks all servers about their stores. It skips those that have no JetStream.
func (e *exam) requestStores(ctx context.Context) ([]store, error) {
	replies, err := e.conn.SubscribeSync(e.conn.NewInbox())
	if err != nil {
		return nil, err
	}
	defer func() { _ = replies.Unsubscribe() }()
	if err := e.conn.PublishRequest(storesSubject, replies.Subject, nil); err != nil {
		return nil, err
	}
	var stores []store
	msg, err := replies.NextMsgWithContext(ctx)
	for ; err == nil && len(stores) < maxStores; msg, err = replies.NextMsg(moreAnswersTimeout) {
		var reply storeReply
		config := &reply.Data.Config
		if json.Unmarshal(msg.Data, &reply) != nil || config.StoreDir == "" {
			continue
		}
		found := store{
			server:        "server " + reply.Server.Name,
			folderSetting: "store_dir",
			syncSetting:   `"sync_interval: always" in the jetstream block of its config`,
		}
		found.Temporary = embedded.IsTemporary(config.StoreDir)
		if !config.SyncAlways {
			found.SyncInterval = config.SyncInterval
		}
		stores = append(stores, found)
	}
	if len(stores) == 0 {
		return nil, errors.Join(errors.New("no server described its store"), err)
	}
	return stores, nil
}

// findLogInTemporaryFolder looks for the log in the folder that nats-server uses if it is given no
// store_dir. It returns that folder, or "" if the log is not there or cannot be seen.
func (e *exam) findLogInTemporaryFolder() string {
	log := e.logStream().info
	if log == nil {
		return ""
	}
	folder := filepath.Join(os.TempDir(), "nats")
	files, _ := filepath.Glob(filepath.Join(folder, "jetstream", "*", "streams", log.Config.Name, "meta.inf"))
	// The time of creation tells this log from one that another server has, or has left behind.
	if slices.ContainsFunc(files, func(path string) bool { return readCreationTime(path).Equal(log.Created) }) {
		return folder
	}
	return ""
}

// readCreationTime reads the file in which a server describes a stream. On failure it returns the
// zero time.
func readCreationTime(path string) time.Time {
	var stream struct{ Created time.Time }
	if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() && info.Size() <= maxStreamFileBytes {
		content, _ := os.ReadFile(path)
		_ = json.Unmarshal(content, &stream)
	}
	return stream.Created
}
