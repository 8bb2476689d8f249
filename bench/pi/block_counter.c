// A qemu plugin that counts how often each basic block of the guest runs, and how often its last branch would be
// mispredicted. The guest calls access("count:on") to start, and access("count:FILE") to stop and write FILE.
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// Version 1 of qemu's plugin interface, whose header Debian 12 does not ship.
size_t qemu_plugin_tb_n_insns(void*);
uint64_t qemu_plugin_tb_vaddr(void*);
void* qemu_plugin_tb_get_insn(void*, size_t);
const void* qemu_plugin_insn_data(void*);
void qemu_plugin_register_vcpu_tb_trans_cb(uint64_t, void*);
void qemu_plugin_register_vcpu_tb_exec_cb(void*, void*, int, void*);
void qemu_plugin_register_vcpu_syscall_cb(uint64_t, void*);
int qemu_plugin_version = 1;

typedef struct Block {
  struct Block* next;  // in the list of all blocks
  uint64_t address, run_count, repeat_count, mispredict_count;
  size_t instruction_count;
  uint32_t instructions[];
} Block;

typedef struct {
  Block* successor;
  int confidence;
} Prediction;

enum { SYSCALL_FACCESSAT = 48, PREDICTION_COUNT = 1 << 16 };
static const uint32_t RETURN_INSTRUCTION = 0xd65f03c0;
static const uint64_t HASH_MULTIPLIER = 0x9e3779b97f4a7c15ull;
static Block *first_block, *previous_block;
static Prediction predictions[PREDICTION_COUNT];
static uint64_t branch_history;
static int is_counting;

static int ends_in_predicted_branch(const Block* block) {
  const uint32_t branch = block->instructions[block->instruction_count - 1];
  const int is_conditional = branch >> 24 == 0x54 || (branch >> 26 & 31) == 13, is_indirect = branch >> 25 == 0x6b;
  return branch != RETURN_INSTRUCTION && (is_conditional || is_indirect);
}

// Predicts the next block from the last six. The first use of a table entry does not count as a misprediction.
static void update_prediction(Block* source, Block* successor) {
  branch_history = branch_history << 10 ^ ((source->address * HASH_MULTIPLIER) >> 54);
  Prediction* prediction = &predictions[((branch_history << 4) * HASH_MULTIPLIER) >> 48];
  if (prediction->successor == successor) {
    prediction->confidence += prediction->confidence < 2;
    return;
  }
  source->mispredict_count += prediction->successor && ends_in_predicted_branch(source);
  if (prediction->confidence-- <= 0) *prediction = (Prediction){successor, 0};
}

static void count_block(unsigned cpu, Block* block) {
  if (!is_counting) return;
  ++block->run_count;
  block->repeat_count += block == previous_block;
  if (previous_block) update_prediction(previous_block, block);
  previous_block = block;
}

static void register_block(uint64_t plugin_id, void* translation) {
  const size_t instruction_count = qemu_plugin_tb_n_insns(translation);
  Block* block = calloc(1, sizeof *block + 4 * instruction_count);
  block->next = first_block;
  block->address = qemu_plugin_tb_vaddr(translation);
  block->instruction_count = instruction_count;
  first_block = block;
  for (size_t i = 0; i < instruction_count; ++i)
    memcpy(block->instructions + i, qemu_plugin_insn_data(qemu_plugin_tb_get_insn(translation, i)), 4);
  qemu_plugin_register_vcpu_tb_exec_cb(translation, count_block, 0, block);
}

static void write_and_reset_counts(const char* path) {
  FILE* file = fopen(path, "w");
  for (Block* block = first_block; block; block = block->next) {
    if (!block->run_count) continue;
    fprintf(file, "%lx %lu %lu %lu ", block->address, block->run_count, block->repeat_count, block->mispredict_count);
    for (size_t i = 0; i < block->instruction_count; ++i) fprintf(file, "%08x", block->instructions[i]);
    fputc('\n', file);
    block->run_count = block->repeat_count = block->mispredict_count = 0;
  }
  fclose(file);
}

static void handle_syscall(uint64_t plugin_id, unsigned cpu, int64_t number, uint64_t directory, const char* path) {
  if (number != SYSCALL_FACCESSAT || strncmp(path, "count:", 6)) return;
  is_counting = !strcmp(path + 6, "on");
  if (!is_counting) write_and_reset_counts(path + 6);
}

int qemu_plugin_install(uint64_t plugin_id, const void* info, int argc, char** argv) {
  qemu_plugin_register_vcpu_tb_trans_cb(plugin_id, register_block);
  qemu_plugin_register_vcpu_syscall_cb(plugin_id, handle_syscall);
  return 0;
}
