package native

import (
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"strconv"
)

const (
	// Ports lie below the range that the kernel gives to outgoing connections,
	// so nothing takes one while its program starts or restarts.
	firstPort = 12000
	portCount = 10000

	// ClusterBusOffset is the distance from a Redis Cluster node's port to its
	// bus port, which Redis 6.2 cannot set apart.
	ClusterBusOffset = 10000
)

// ReserveAddr returns a free TCP address on loopback, whose cluster bus port is
// free too. No other caller, in any process, gets it until the reservation is
// closed: the UDP port of the same number serves as the lock.
func ReserveAddr() (addr string, reservation io.Closer, err error) {
	start := rand.N(portCount)
	for i := range portCount {
		port := firstPort + (start+i)%portCount
		lock, err := net.ListenPacket("udp", loopback(port))
		if err != nil {
			continue
		}
		if canListen(port) && canListen(port+ClusterBusOffset) {
			return loopback(port), lock, nil
		}
		lock.Close()
	}
	return "", nil, errors.New("no free port on loopback")
}

func canListen(port int) bool {
	listener, err := net.Listen("tcp", loopback(port))
	return err == nil && listener.Close() == nil
}

func loopback(port int) string { return "127.0.0.1:" + strconv.Itoa(port) }
