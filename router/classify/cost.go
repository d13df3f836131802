package classify

import "unsafe"

// A Cost estimates the bytes that it takes to classify a query string.
type Cost struct {
	Text int // for its key and its facts, which grow with the string
	Tree int // for its largest syntax tree, which is bounded
}

// EstimateCost takes one lexical pass, and no memory to speak of.
func EstimateCost(sql []byte, d Dialect) (c Cost) {
	const (
		perKeyByte   = 3 // the key's buffer is copied as it grows
		perKeptByte  = 6 // a string that stays in the key is also decoded, and may be code
		perWord      = 16
		perTreeToken = 1 << 10
		perStatement = 2 * int(unsafe.Sizeof(Statement{})) // with its span and its verdict
	)
	s := shaper{last: cueStart}
	var word []byte
	tokens, keeps := 0, false
	for l := lex(sql, d); l.tok != tEnd; l.next() {
		last, size := s.last, l.end-l.start
		s.last = cueNone
		switch l.tok {
		case tWord:
			word = d.Encoding.appendLower(word[:0], l.text()[:min(size, maxShape)])
			s.word(word, last)
			c.Text += perWord + perKeyByte*size
		case tQuoted:
			keeps = keeps || l.unicode() || equalFold(l.text(), `"set_config"`) || equalFold(l.text(), `"current_setting"`)
			c.Text += perWord + perKeptByte*size
		case tString, tNumber, tParam:
			if keeps {
				c.Text += perKeptByte * size
			}
		case ';':
			s, keeps, tokens = shaper{last: cueStart}, false, 0
			c.Text += perStatement
		default:
			c.Text += size
		}
		keeps = keeps || s.keepAll || s.last == cueSetConfig || s.last == cueCurrentSetting
		tokens++
		c.Text += perKeyByte
		c.Tree = max(c.Tree, perTreeToken*min(tokens, maxTokens))
	}
	return c
}

// Size estimates the bytes that the facts hold.
func (q *Query) Size() int {
	size := int(unsafe.Sizeof(*q)) + len(q.Shape)
	for i := range q.Statements {
		size += q.Statements[i].size()
	}
	return size
}
