package journal

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
)

// headBytes is enough of a file's start to hold its first record's time.
const headBytes = 512

// tail reads the lines that are added to one file, which may also be truncated.
type tail struct {
	file   *os.File
	offset int64  // of the first byte that has not been dealt with
	head   []byte // the file's first bytes, as last seen
	// torn says that the file ends within a line, and overlong that offset is
	// within a line that is past the limit.
	torn, overlong bool
}

// read visits the whole lines that are new. It calls tooLong in place of visit
// for each one that does not fit into buffer.
func (t *tail) read(buffer *bufio.Reader, tooLong func(), visit func([]byte) error) error {
	size, err := t.noticeTruncation()
	if err != nil {
		return fmt.Errorf("read the call log: %w", err)
	}
	for buffer.Reset(io.NewSectionReader(t.file, t.offset, size-t.offset)); ; {
		line, err := buffer.ReadSlice('\n')
		switch {
		case errors.Is(err, io.EOF):
			t.torn = len(line) > 0 && !t.overlong
			return nil
		case errors.Is(err, bufio.ErrBufferFull):
			if !t.overlong {
				tooLong()
			}
			t.offset, t.overlong = t.offset+int64(len(line)), true
		case err != nil:
			return fmt.Errorf("read the call log: %w", err)
		case t.overlong:
			t.offset, t.overlong = t.offset+int64(len(line)), false
		default:
			t.offset += int64(len(line))
			if err := visit(line); err != nil {
				return err
			}
		}
	}
}

// noticeTruncation moves offset back if the file was cut, and returns its size.
// A file that was emptied may have grown past offset again, so its first bytes tell.
func (t *tail) noticeTruncation() (size int64, err error) {
	info, err := t.file.Stat()
	if err != nil {
		return 0, err
	}
	head, err := io.ReadAll(io.NewSectionReader(t.file, 0, headBytes))
	if err != nil {
		return 0, err
	}
	if common := min(len(head), len(t.head)); !bytes.Equal(head[:common], t.head[:common]) {
		t.offset, t.overlong = 0, false
	} else if info.Size() < t.offset {
		t.offset, t.overlong = info.Size(), false
	}
	t.head = head
	return info.Size(), nil
}
