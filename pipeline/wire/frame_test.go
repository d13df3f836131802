package wire

import (
	"bytes"
	"encoding/binary"
	"errors"
	"slices"
	"strings"
	"testing"
)

func frame(kind byte, body string) []byte {
	return append(AppendHeader(nil, kind, HeaderSize+len(body)), body...)
}

// cut is the plain way to frame a stream that is all there. It returns the
// messages that are delivered whole, the number of bytes delivered in all,
// whether those end inside a message, and whether a broken header follows.
func cut(stream []byte, bulk bool) (whole [][]byte, delivered int, midway, broken bool) {
	for rest := stream; len(rest) >= 5; {
		size := 1 + int(int32(binary.BigEndian.Uint32(rest[1:])))
		streamed := bulk && (rest[0] == 'D' || rest[0] == 'd')
		switch {
		case size < 5:
			return whole, delivered, false, true
		case size > len(rest) && streamed:
			return whole, len(stream), true, false
		case size > len(rest):
			return whole, delivered, false, false
		case !streamed && rest[0] != Bulk:
			whole = append(whole, rest[:size])
		}
		rest, delivered = rest[size:], delivered+size
	}
	return whole, delivered, false, false
}

func FuzzFramer(f *testing.F) {
	answer := slices.Concat(frame('T', "columns"), frame('D', "one"), frame('D', ""), frame('d', strings.Repeat("x", 300)),
		frame('N', "notice"), frame('D', "two"), frame('C', "SELECT 3\x00"), frame('Z', "I"))
	for _, chunks := range []string{"", "\x00", "\x03\x0b", "\x05\xff\x01"} {
		for _, bulk := range []bool{false, true} {
			f.Add(answer, []byte(chunks), bulk)
			f.Add(answer[:100], []byte(chunks), bulk)
			f.Add(append(frame('D', "row"), "D\x00\x00\x00\x03"...), []byte(chunks), bulk)
			f.Add([]byte("Z\xff\xff\xff\xff"), []byte(chunks), bulk)
		}
	}
	f.Fuzz(func(t *testing.T, stream, chunks []byte, bulk bool) {
		var (
			framer Framer
			whole  [][]byte
			joined []byte
			err    error
		)
		for i, rest := 0, stream; len(rest) > 0 && err == nil; i++ {
			n := len(rest)
			if len(chunks) > 0 {
				n = min(n, 1+int(chunks[i%len(chunks)]))
			}
			buffer := bytes.Clone(rest[:n])
			rest = rest[n:]
			for p := buffer; ; {
				var kind byte
				var piece []byte
				if kind, piece, p, err = framer.Next(p, bulk); piece == nil {
					break
				}
				joined = append(joined, piece...)
				if kind != Bulk {
					if whole = append(whole, bytes.Clone(piece)); kind != piece[0] {
						t.Fatalf("kind %q of the message %q", kind, piece)
					}
				}
			}
			clear(buffer) // a reader uses its buffer again
		}

		want, delivered, midway, broken := cut(stream, bulk)
		if errors.Is(err, ErrFraming) != broken {
			t.Fatalf("error %v; broken header: %v", err, broken)
		}
		if !slices.EqualFunc(whole, want, bytes.Equal) {
			t.Fatalf("messages %q, want %q", whole, want)
		}
		// Rows just before a broken header may be held back.
		if !bytes.HasPrefix(stream[:delivered], joined) || !broken && (len(joined) != delivered || framer.Midway() != midway) {
			t.Fatalf("delivered %q, midway %v; want %q, %v", joined, framer.Midway(), stream[:delivered], midway)
		}
	})
}

func FuzzCheckHeader(f *testing.F) {
	for _, kind := range []byte("QPBFdDECfSHXcp\x00") {
		for _, length := range []uint32{0, 3, 4, 5, 10000, 10001, 1<<30 - 1, 1 << 30, 1<<31 - 1, 1 << 31, 1<<32 - 1} {
			f.Add(kind, length)
		}
	}
	f.Fuzz(func(t *testing.T, kind byte, length uint32) {
		header := binary.BigEndian.AppendUint32([]byte{kind}, length)
		is := func(kinds string) bool { return strings.IndexByte(kinds, kind) >= 0 }
		valid := length >= 4 && (is("QPBFd") && length < 1<<30 || is("DECfS") && length <= 10000 || is("HXc") && length == 4)
		refusal := CheckHeader(kind, Size(header))
		if valid != (refusal == nil) {
			t.Fatalf("header %q: %v", header, refusal)
		}
		if valid {
			if again := AppendHeader(nil, kind, Size(header)); !bytes.Equal(again, header) {
				t.Fatalf("header %q is written as %q", header, again)
			}
			return
		}
		got, fatal := ParseError(refusal.AppendFatal(nil)[HeaderSize:])
		if *got != *refusal || got.Code != "08P01" || !fatal {
			t.Fatalf("%v reaches the client as %v, fatal %v", refusal, got, fatal)
		}
	})
}
