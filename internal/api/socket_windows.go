package api

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"unsafe"

	"golang.org/x/sys/windows"
	"golang.zx2c4.com/wireguard/ipc/namedpipe"
)

// On Windows callers use a named pipe, since they can check whose it is: any user
// may make one of the same name first. The socket is served too, for programs
// that know no other way. Only the daemon's own user may open either.

const (
	pipeBuffer = 64 << 10
	// maxSocketPath is the longest at which any release has had a socket.
	maxSocketPath = 106
)

// checkLength takes any path, since a pipe's name holds only its hash.
func checkLength(string) error { return nil }

// pipeOf returns the name of the pipe that stands for path, and this process's user.
func pipeOf(path string) (name string, self *windows.SID, err error) {
	if path, err = filepath.Abs(path); err != nil {
		return "", nil, err
	}
	user, err := windows.GetCurrentProcessToken().GetTokenUser()
	if err != nil {
		return "", nil, err
	}
	// Wine knows the prefix only in capitals.
	return fmt.Sprintf(`\\.\PIPE\tunneld-%x`, sha256.Sum256([]byte(strings.ToLower(path)))), user.User.Sid, nil
}

func dial(ctx context.Context, path string) (net.Conn, error) {
	name, self, err := pipeOf(path)
	if err != nil {
		return nil, err
	}
	return (&namedpipe.DialConfig{ExpectedOwner: self}).DialContext(ctx, name)
}

func publish(path string) ([]net.Listener, error) {
	name, self, err := pipeOf(path)
	if err != nil {
		return nil, err
	}
	if err := removeStale(path); err != nil {
		return nil, err
	}
	pipe, err := listenOnPipe(name, self)
	switch {
	case errors.Is(err, windows.ERROR_ACCESS_DENIED):
		return nil, fmt.Errorf("another program holds the pipe of %s; end it, or choose another --socket", path)
	case err != nil:
		return nil, fmt.Errorf("cannot create the pipe: %w", err)
	case len(path) > maxSocketPath:
		return []net.Listener{pipe}, nil
	}
	socket, err := createPrivately(path, self, func(draft string) (net.Listener, error) { return net.Listen("unix", draft) })
	switch {
	case errors.Is(err, windows.WSAEAFNOSUPPORT): // before Windows 10, version 1803
		return []net.Listener{pipe}, nil
	case err != nil:
		pipe.Close()
		return nil, fmt.Errorf("cannot create the socket: %w", err)
	}
	return []net.Listener{pipe, socket}, nil
}

func listenOnPipe(name string, self *windows.SID) (net.Listener, error) {
	onlySelf, err := windows.SecurityDescriptorFromString(fmt.Sprintf("O:%[1]sD:P(A;;FA;;;%[1]s)", self))
	if err != nil {
		return nil, err
	}
	config := namedpipe.ListenConfig{SecurityDescriptor: onlySelf, InputBufferSize: pipeBuffer, OutputBufferSize: pipeBuffer}
	listener, err := config.Listen(name)
	if err != nil {
		return nil, err
	}
	// The listener holds the name with an instance that it never serves. Wine hands that
	// to the first caller, who had better be us. Windows refuses this call.
	if unserved, err := os.Open(name); err == nil {
		unserved.Close()
	}
	return listener, nil
}

// createPrivately has listen make its file in a new folder that hands down access
// for self alone, and then moves the file to path. Connecting to a socket takes
// the right to write its file, so there is no moment at which another user could.
func createPrivately(path string, self *windows.SID, listen func(draft string) (net.Listener, error)) (net.Listener, error) {
	onlySelf, err := windows.SecurityDescriptorFromString(fmt.Sprintf("D:P(A;OICI;FA;;;%s)", self))
	if err != nil {
		return nil, err
	}
	access, _, err := onlySelf.DACL()
	if err != nil {
		return nil, err
	}
	folder := filepath.Join(filepath.Dir(path), rand.Text()[:5]) // short, since it counts towards the socket's path
	attributes := windows.SecurityAttributes{SecurityDescriptor: onlySelf}
	attributes.Length = uint32(unsafe.Sizeof(attributes))
	if err := windows.CreateDirectory(windows.StringToUTF16Ptr(folder), &attributes); err != nil {
		return nil, err
	}
	defer os.Remove(folder)

	draft := filepath.Join(folder, "s")
	listener, err := listen(draft)
	if err != nil {
		return nil, err
	}
	// A list that is only inherited would follow later changes to the folder of path.
	const ownList = windows.DACL_SECURITY_INFORMATION | windows.PROTECTED_DACL_SECURITY_INFORMATION
	if err = windows.SetNamedSecurityInfo(draft, windows.SE_FILE_OBJECT, ownList, nil, nil, access, nil); err == nil {
		err = os.Rename(draft, path)
	}
	if err != nil {
		listener.Close()
		return nil, err
	}
	return listener, nil
}
