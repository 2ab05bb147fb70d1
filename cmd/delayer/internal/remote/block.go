package remote

import (
	"context"

	"github.com/nats-delayer/delayer/internal/wire/api"
)

// ListBlocks returns up to limit blocks, from as many pages as that takes.
func (d *Deployment) ListBlocks(ctx context.Context, after string, limit int) (api.ListBlocksReply, error) {
	d.LeaveDenialsToClient()
	list := api.ListBlocksReply{Blocks: []api.BlockInfo{}, Next: after}
	for {
		request := api.ListBlocksRequest{After: list.Next, Limit: min(limit-len(list.Blocks), api.MaxPage)}
		pageCtx, stop := d.WithTimeout(ctx)
		page, err := d.Client.BlocksPage(pageCtx, request)
		stop()
		if err != nil {
			return api.ListBlocksReply{}, err
		}
		list.Blocks = append(list.Blocks, page.Blocks...)
		list.Next = page.Next
		if page.Next == "" || len(list.Blocks) >= limit {
			return list, nil
		}
	}
}
