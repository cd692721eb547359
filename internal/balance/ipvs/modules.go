package ipvs

import (
	"errors"
	"fmt"
	"os"
	"sync"

	"github.com/cloudflare/ipvs"
	"github.com/cloudflare/ipvs/netmask"

	"vipd/internal/balance/rules"
)

// trialMark is that of the service by which a scheduler is tried. No packet has it.
const trialMark = rules.MarkBase

var trials sync.Mutex

// Available returns an error if this process cannot use IPVS. Asking makes the
// kernel load the module.
func Available() error {
	c, err := ipvs.New()
	if err != nil {
		return err
	}
	defer hangUp(c)
	_, err = c.Info()
	return err
}

// Load has the kernel load a scheduler's module, by making a service that names
// it and deleting the service again. That needs CAP_NET_ADMIN and no more, so it
// works where modprobe would be denied.
func Load(scheduler string) error {
	trials.Lock()
	defer trials.Unlock()
	c, err := ipvs.New()
	if err != nil {
		return fmt.Errorf("open IPVS: %w", err)
	}
	defer hangUp(c)
	trial := ipvs.Service{FWMark: trialMark, Family: ipvs.INET, Netmask: netmask.MaskFrom(32, 32), Scheduler: scheduler, Flags: ownerFlag}
	_ = c.RemoveService(trial) // a process that died just here left one
	const longestName = 15
	if len(scheduler) > longestName {
		return missingScheduler(scheduler)
	}
	if err := c.CreateService(trial); errors.Is(err, os.ErrNotExist) {
		return missingScheduler(scheduler)
	} else if err != nil {
		return fmt.Errorf("load the module ip_vs_%s: %w", scheduler, err)
	}
	return c.RemoveService(trial)
}

func missingScheduler(name string) error {
	return fmt.Errorf("this kernel has no IPVS scheduler %q: the module ip_vs_%s is missing", name, name)
}
