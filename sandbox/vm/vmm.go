package vm

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"time"

	"autonomic/sandbox/vm/wire"
)

// A VMM starts in a folder that holds these.
const (
	initrdFile = "initrd"
	diskFile   = "shares"
	// channelFile is the socket that the VMM makes. The sandbox shuts off any that it finds there.
	channelFile = "channel"
)

// bootArgs hold nothing of any task. A panic reboots at once, which ends the VMM.
const bootArgs = "console=ttyS0 quiet loglevel=3 reboot=k panic=-1 pci=off " +
	"i8042.noaux i8042.nomux i8042.nopnp i8042.dumbkbd cryptomgr.notests swiotlb=noforce"

// vmm is all that differs between the two.
type vmm struct {
	program, install string
	devices          []string
	patience         time.Duration
	// arguments returns the VMM's arguments, and writes into dir any file that they name.
	arguments func(dir string, s shape, bootArgs string) ([]string, error)
	// greet turns a connection to channelFile into one to the agent. It fails while the guest boots.
	greet func(net.Conn) error
}

func (b *Backend) vmm() vmm {
	if b.options.VMM == "qemu" {
		return vmm{
			program: "qemu-system-x86_64", install: "install QEMU (Debian's qemu-system-x86)",
			patience: 5 * time.Minute, arguments: qemuArguments, greet: func(net.Conn) error { return nil },
		}
	}
	return vmm{
		program: "firecracker", install: "put Firecracker 1.8 or later on the PATH, or name it in [muscle] vmm_program",
		devices: []string{"/dev/kvm"}, patience: 30 * time.Second, arguments: firecrackerArguments, greet: greetFirecracker,
	}
}

const withoutKVM = "use a machine with working KVM, or set [muscle] vmm = \"qemu\" to emulate one slowly"

func (v vmm) checkDevices(lack func(cause, fix string)) {
	for _, device := range v.devices {
		switch file, err := os.OpenFile(device, os.O_RDWR, 0); {
		case errors.Is(err, fs.ErrPermission):
			lack("you may not open "+device, "join its group with `sudo usermod -aG kvm $USER`, and log in again")
		case err != nil:
			lack("this machine has no usable "+device, withoutKVM)
		default:
			_ = file.Close()
		}
	}
}

func firecrackerArguments(dir string, s shape, bootArgs string) ([]string, error) {
	type object = map[string]any
	drive := func(id, path string) object {
		return object{"drive_id": id, "path_on_host": path, "is_root_device": false, "is_read_only": true}
	}
	config, err := json.Marshal(object{
		"machine-config": object{"vcpu_count": s.cpus, "mem_size_mib": s.memoryMB},
		"boot-source": object{
			"kernel_image_path": s.kernel, "initrd_path": initrdFile, "boot_args": bootArgs + " " + wire.ChannelVar + "=vsock",
		},
		"drives": []object{drive("root", s.rootfs), drive("shares", diskFile)},
		"vsock":  object{"guest_cid": 3, "uds_path": channelFile},
	})
	if err != nil {
		return nil, err
	}
	// Firecracker's own system call filter stays on.
	return []string{"--no-api", "--level", "Error", "--config-file", "config.json"}, os.WriteFile(filepath.Join(dir, "config.json"), config, 0o600)
}

func greetFirecracker(conn net.Conn) error {
	_, err := fmt.Fprintf(conn, "CONNECT %d\n", wire.Port)
	// The reply is "OK <port>". Reading past its end would take the agent's bytes.
	for last := []byte{0}; err == nil && last[0] != '\n'; {
		_, err = conn.Read(last)
	}
	return err
}

// qemuArguments emulate the processor, so they need no KVM.
func qemuArguments(_ string, s shape, bootArgs string) ([]string, error) {
	if runtime.GOARCH != "amd64" {
		return nil, errors.New(`vmm = "qemu" works on x86-64 only`)
	}
	// The guest sees the host's time stamp counter, and cannot measure it well on a busy host.
	clock := fmt.Sprintf(" tsc_early_khz=%d tsc=reliable no_timer_check ", counterKHz())
	args := strings.Fields(`-M microvm,acpi=on,rtc=on -accel tcg -cpu max -nodefaults -no-user-config -no-reboot -display none
		-serial stdio -global virtio-mmio.force-legacy=false -initrd ` + initrdFile + `
		-chardev socket,id=host,path=` + channelFile + `,server=on,wait=on -device virtio-serial-device,max_ports=2 -device virtserialport,chardev=host,name=host`)
	for i, path := range []string{s.rootfs, diskFile} {
		args = append(args,
			"-drive", fmt.Sprintf("id=d%d,if=none,format=raw,readonly=on,file.locking=off,file.filename=%s", i, strings.ReplaceAll(path, ",", ",,")),
			"-device", fmt.Sprintf("virtio-blk-device,drive=d%d", i))
	}
	return append(args, "-m", strconv.Itoa(s.memoryMB), "-smp", strconv.Itoa(s.cpus),
		"-kernel", s.kernel, "-append", bootArgs+clock+wire.ChannelVar+"=serial"), nil
}
