//! Avro's binary encoding, and its object container files.

#[inline]
pub fn long(out: &mut Vec<u8>, value: i64) {
    let mut zigzag = ((value << 1) ^ (value >> 63)) as u64;
    while zigzag >= 0x80 {
        out.push(zigzag as u8 | 0x80);
        zigzag >>= 7;
    }
    out.push(zigzag as u8);
}

/// Also for strings.
#[inline]
pub fn bytes(out: &mut Vec<u8>, value: &[u8]) {
    long(out, value.len() as i64);
    out.extend_from_slice(value);
}

/// A reader holds a whole block in memory.
const BLOCK_BYTES: usize = 64 << 10;

/// Gathers records into the blocks of a container file, which is its header and then any number of blocks.
pub struct Container {
    header: Vec<u8>,
    marker: [u8; 16],
    block: Vec<u8>,
    records: i64,
}

impl Container {
    pub fn new(schema: &str) -> Container {
        let marker: [u8; 16] = rand::random();
        let mut header = b"Obj\x01".to_vec();
        long(&mut header, 2);
        for entry in ["avro.schema", schema, "avro.codec", "null"] {
            bytes(&mut header, entry.as_bytes());
        }
        long(&mut header, 0);
        header.extend(marker);
        Container { header, marker, block: Vec::new(), records: 0 }
    }

    pub fn header(&self) -> &[u8] {
        &self.header
    }

    /// Adds a record, and writes the block if that fills it.
    pub fn push(&mut self, record: &[u8], out: &mut Vec<u8>) {
        self.block.extend_from_slice(record);
        self.records += 1;
        if self.block.len() >= BLOCK_BYTES {
            self.write_block(out);
        }
    }

    /// Writes the records that are left, and gives up their memory.
    pub fn flush(&mut self, out: &mut Vec<u8>) {
        if self.records > 0 {
            self.write_block(out);
        }
        self.block = Vec::new();
    }

    fn write_block(&mut self, out: &mut Vec<u8>) {
        long(out, std::mem::take(&mut self.records));
        bytes(out, &self.block);
        out.extend(self.marker);
        self.block.clear();
    }
}
