package codec

import (
	"iter"

	"github.com/nats-delayer/delayer/internal/wire/model"
)

//go:fix inline
type Listed = SegmentRow

//go:fix inline
type Stretch = HistoryPage

//go:fix inline
type Exported = ExportPage

//go:fix inline
type Imports = ImportBatch

//go:fix inline
func EncodeOrder(c *model.AdminCommand) []byte { return EncodeAdminCommand(c) }

//go:fix inline
func DecodeOrder(data []byte) (*model.AdminCommand, error) { return DecodeAdminCommand(data) }

//go:fix inline
func EncodeEndings(states []model.FinalState) []byte { return EncodeHistory(states) }

//go:fix inline
func DecodeEndings(data []byte) (iter.Seq[*model.FinalState], error) { return DecodeHistory(data) }

//go:fix inline
func EncodeExported(page *ExportPage) []byte { return EncodeExportPage(page) }

//go:fix inline
func DecodeExported(data []byte) (*ExportPage, error) { return DecodeExportPage(data) }

//go:fix inline
func EncodeImports(batch *ImportBatch) []byte { return EncodeImportBatch(batch) }

//go:fix inline
func DecodeImports(data []byte) (*ImportBatch, error) { return DecodeImportBatch(data) }
