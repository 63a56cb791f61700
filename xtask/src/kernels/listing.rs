//! Reads AMD machine code as RADV and `llvm-objdump --symbolize-operands` print it, for gfx9 to gfx12.

use std::{collections::HashMap, ops::Range};

use anyhow::{Context, Result};

/// The instructions that multiply, from the least to the most powerful.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Product {
    /// One or two multiply-adds.
    Plain,
    Dot4,
    Wmma,
    Int8Wmma,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Kind {
    /// A vector instruction that is not a product.
    Alu,
    /// With the multiply-adds of one lane.
    Product(Product, u32),
    /// From memory into vector registers. These complete in order.
    Load,
    SharedLoad,
    SharedStore,
    /// Until no more than this many loads are on their way.
    Wait(usize),
    Barrier,
    Other,
}

#[derive(Clone, Debug)]
pub struct Instruction {
    pub kind: Kind,
    /// Vector registers.
    pub writes: Vec<Range<usize>>,
    pub reads: Vec<Range<usize>>,
}

/// Instructions that run one after another.
#[derive(Debug, Default)]
pub struct Block {
    pub instructions: Vec<Instruction>,
    pub successors: Vec<usize>,
}

/// The blocks of one kernel, its entry first.
pub fn blocks(listing: &str) -> Result<Vec<Block>> {
    let mut blocks = vec![Block::default()];
    let mut by_label = HashMap::new();
    // RADV gives a very long jump as a count of words, so its instructions' words are counted.
    let mut by_word = HashMap::new();
    let mut word = 0;
    let mut last_words = 0;
    let mut jumps = Vec::new();
    for line in listing.lines() {
        let current = blocks.len() - 1;
        let text = line.split([';', '/']).next().unwrap_or_default().trim();
        let (mnemonic, operands) = text.split_once(' ').unwrap_or((text, ""));
        let block = &mut blocks[current];
        if let Some(times) = text.strip_prefix("(then repeated ").and_then(|rest| rest.strip_suffix(" times)")) {
            let repeated = block.instructions.last().context("nothing is there to be repeated")?.clone();
            block.instructions.extend(vec![repeated; times.parse()?]);
            word += times.parse::<isize>()? * last_words;
            continue;
        }
        last_words = line.split_once(';').map_or(0, |(_, encoding)| encoding.split_whitespace().count() as isize);
        word += last_words;
        if !line.starts_with('\t') {
            let Some(label) = text.strip_suffix(':') else { continue };
            by_label.insert(label.trim_matches(['<', '>']), current + 1);
            block.successors.push(current + 1);
        } else if mnemonic == "s_branch" || mnemonic.starts_with("s_cbranch") {
            jumps.push((current, operands, word));
            block.successors.extend((mnemonic != "s_branch").then_some(current + 1));
        } else if mnemonic != "s_endpgm" {
            let read = instruction(mnemonic, operands).with_context(|| format!("could not read `{text}`"))?;
            block.instructions.push(read);
            continue;
        }
        by_word.insert(word, current + 1);
        blocks.push(Block::default());
    }
    for (from, target, next_word) in jumps {
        let to = match target.parse::<u16>() {
            Ok(words) => by_word.get(&(next_word + isize::from(words.cast_signed()))),
            Err(_) => by_label.get(target),
        };
        blocks[from].successors.push(*to.with_context(|| format!("a jump to {target} meets no block"))?);
    }
    Ok(blocks)
}

fn instruction(mnemonic: &str, operands: &str) -> Result<Instruction> {
    let mut read = Instruction { kind: kind(mnemonic, operands)?, writes: Vec::new(), reads: Vec::new() };
    let has_result = !matches!(read.kind, Kind::SharedStore | Kind::Other);
    // A dual instruction has its second half after `::`.
    let second = operands.split_once(" :: ").and_then(|(_, second)| second.split_once(' '));
    for (mnemonic, operands) in
        [(mnemonic, operands.split(" :: ").next().unwrap_or_default())].into_iter().chain(second)
    {
        let keeps_result = ["mac_", "dot2c", "dot4c", "dot2acc", "writelane"];
        for (nth, operand) in operands.split(", ").enumerate() {
            let is_result = nth == 0 && has_result;
            read.writes.extend(registers(operand).filter(|_| is_result));
            let is_read = !is_result || keeps_result.iter().any(|part| mnemonic.contains(part));
            read.reads.extend(registers(operand).filter(|_| is_read));
        }
    }
    Ok(read)
}

fn kind(mnemonic: &str, operands: &str) -> Result<Kind> {
    let starts = |prefixes: &[&str]| prefixes.iter().any(|prefix| mnemonic.starts_with(prefix));
    let immediate = || usize::from_str_radix(operands.trim_start_matches("0x"), 16);
    Ok(match mnemonic {
        "s_waitcnt" => match operands.split_once("vmcnt(").and_then(|(_, rest)| rest.split_once(')')) {
            Some((count, _)) => Kind::Wait(count.parse()?),
            None => Kind::Other,
        },
        "s_wait_loadcnt" => Kind::Wait(immediate()?),
        "s_wait_loadcnt_dscnt" => Kind::Wait(immediate()? >> 8),
        "s_barrier" | "s_barrier_wait" => Kind::Barrier,
        _ if starts(&["global_load", "buffer_load", "flat_load", "scratch_load"]) => Kind::Load,
        _ if starts(&["ds_store", "ds_write"]) => Kind::SharedStore,
        _ if starts(&["ds_"]) => Kind::SharedLoad,
        _ if starts(&["v_wmma_i32"]) => Kind::Product(Product::Int8Wmma, 0),
        _ if starts(&["v_wmma"]) => Kind::Product(Product::Wmma, 0),
        _ if starts(&["v_dot4"]) => Kind::Product(Product::Dot4, 4),
        _ if starts(&["v_"]) => {
            let second = operands.split_once(" :: ").map_or(0, |(_, second)| multiply_adds(second));
            match multiply_adds(mnemonic) + second {
                0 => Kind::Alu,
                count => Kind::Product(Product::Plain, count),
            }
        }
        _ => Kind::Other,
    })
}

fn multiply_adds(mnemonic: &str) -> u32 {
    let operation = mnemonic.trim_start_matches("v_dual_").trim_start_matches("v_");
    let starts = |prefixes: &[&str]| prefixes.iter().any(|prefix| operation.starts_with(prefix));
    match () {
        _ if starts(&["dot2", "pk_fma", "pk_mad"]) => 2,
        _ if starts(&["fma", "mac_f", "mad_f", "mad_mix", "mad_i32_i"]) => 1,
        _ => 0,
    }
}

/// Of an operand such as `v3`, `-|v3.l|` or `v[4:7] offset:16`.
fn registers(operand: &str) -> Option<Range<usize>> {
    let name = operand.trim_start_matches(['-', '|']).trim_start_matches("sext(").strip_prefix('v')?;
    let number = |text: &str| text.split(|letter: char| !letter.is_ascii_digit()).next()?.parse::<usize>().ok();
    match name.strip_prefix('[').and_then(|range| range.split_once(':')) {
        Some((first, last)) => Some(number(first)?..number(last)? + 1),
        None => number(name).map(|only| only..only + 1),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(line: &str) -> Instruction {
        blocks(&format!("\t{line}")).unwrap().remove(0).instructions.remove(0)
    }

    #[test]
    fn each_generations_wait_for_loads_is_told_from_its_other_waits() {
        assert_eq!(read("s_waitcnt vmcnt(12) lgkmcnt(0)   // 0001B220: BF89FC07").kind, Kind::Wait(12));
        assert_eq!(read("s_wait_loadcnt 0x10   ; bfc00010").kind, Kind::Wait(16));
        assert_eq!(read("s_wait_loadcnt_dscnt 0xa09").kind, Kind::Wait(10));
        for other in ["s_waitcnt lgkmcnt(0)", "s_waitcnt_vscnt null, 0x0", "s_wait_dscnt 0x0", "s_load_b32 s4, s[0:1]"]
        {
            assert_eq!(read(other).kind, Kind::Other, "{other}");
        }
    }

    #[test]
    fn a_dual_instruction_is_one_with_two_results() {
        let dual = read("v_dual_fmac_f32 v1, s0, v2 :: v_dual_dot2acc_f32_f16 v4, v5, v6");
        assert_eq!((dual.kind, dual.writes), (Kind::Product(Product::Plain, 3), vec![1..2, 4..5]));
        assert_eq!(dual.reads, [1..2, 2..3, 4..5, 5..6, 6..7]);
    }

    #[test]
    fn a_jump_by_words_finds_its_block() {
        let code = "\tv_nop ; 0\nBB1:\n\tv_add_f32 v0, 0x12, v0 ; 0 0\n\ts_cbranch_scc0 65533 ; 0\n\ts_endpgm ; 0\n";
        assert_eq!(blocks(code).unwrap()[1].successors, [2, 1]);
    }

    #[test]
    fn what_radv_prints_as_repeated_is_counted() {
        assert_eq!(blocks("\tv_nop ; 7e000000\n\t(then repeated 3 times)\n").unwrap()[0].instructions.len(), 4);
    }
}
