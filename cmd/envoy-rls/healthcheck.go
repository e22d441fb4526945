package main

import (
	"context"
	"fmt"
	"net/http"
	"net/netip"
	"time"

	"github.com/spf13/cobra"

	"github.com/envoy-rls/envoy-rls/internal/settings"
)

func newHealthcheckCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "healthcheck",
		Short:   "Exit 0 if the server with the same settings is healthy",
		Long:    "Exit 0 if the server with the same settings is healthy. It is meant for images that have no shell.",
		Example: "  envoy-rls healthcheck --http-port 8080",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			listener, err := settings.LoadHTTP(cmd.Flags())
			if err == nil {
				err = probe(cmd.Context(), listener)
			}
			if err != nil {
				cmd.PrintErrln(err)
				return errNo // Docker reserves exit code 2
			}
			return nil
		},
	}
	settings.AddFlags(cmd.Flags())
	return cmd
}

func probe(ctx context.Context, l settings.Listener) error {
	if addr, err := netip.ParseAddr(l.Host); err == nil && addr.IsUnspecified() {
		l.Host = "localhost"
	}
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+l.Addr()+"/healthcheck", nil)
	if err != nil {
		return err
	}
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return fmt.Errorf("%s answered %s", req.URL, resp.Status)
	}
	return nil
}
