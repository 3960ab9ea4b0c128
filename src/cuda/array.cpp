#include "cuda/array.h"

#include <algorithm>

#include "base/parallel.h"

namespace keyrow::gpu {

Array::~Array() {
  if (first_ == nullptr) return;
  shrink_to(0);
  context_.clean_up([this] { platform::release_addresses(first_, addresses_); });
}

void Array::reserve(const Call& call, std::size_t bytes) {
  if (bytes <= capacity_) return;
  bytes = round_up(bytes, context_.granularity);
  Mapped next = {0, capacity_, bytes - capacity_};
  pieces_.reserve(pieces_.size() + 1);
  if (!platform::create_piece(context_.index, next.bytes, next.piece)) {
    context_.pool.clear();
    if (!platform::create_piece(context_.index, next.bytes, next.piece)) out_of_memory(next.bytes);
  }
  try {
    if (bytes > addresses_) move_to_addresses_for(bytes);
    if (!platform::map(context_.index, next.piece, first_ + next.offset, next.bytes)) {
      out_of_memory(next.bytes);
    }
  } catch (...) {
    platform::destroy_piece(next.piece, next.bytes);
    throw;
  }
  pieces_.push_back(next);
  capacity_ = bytes;
  call.clear(first_ + next.offset, next.bytes);
}

void Array::move_to_addresses_for(std::size_t bytes) {
  const std::size_t addresses = std::max(8 * bytes, 256 * context_.granularity);
  std::byte* first = platform::reserve_addresses(addresses);
  if (first == nullptr) out_of_memory(bytes);
  std::size_t mapped = 0;
  const auto leave = [&](std::byte* range, std::size_t size) {
    for (std::size_t p = 0; p < mapped; ++p) {
      platform::unmap(range + pieces_[p].offset, pieces_[p].bytes);
    }
    platform::release_addresses(range, size);
  };
  try {
    for (; mapped < pieces_.size(); ++mapped) {
      const auto& [piece, offset, size] = pieces_[mapped];
      if (!platform::map(context_.index, piece, first + offset, size)) out_of_memory(bytes);
    }
  } catch (...) {
    leave(first, addresses);
    throw;
  }
  if (first_ != nullptr) {
    platform::wait_for_device();
    leave(first_, addresses_);
  }
  first_ = first;
  addresses_ = addresses;
}

void Array::shrink_to(std::size_t capacity) noexcept {
  if (capacity >= capacity_) return;
  context_.clean_up([&] {
    platform::wait_for_device();
    for (; capacity_ > capacity; pieces_.pop_back()) {
      const auto& [piece, offset, bytes] = pieces_.back();
      platform::unmap(first_ + offset, bytes);
      platform::destroy_piece(piece, bytes);
      capacity_ = offset;
    }
  });
}

void Array::swap(Array& other) noexcept {
  std::swap(first_, other.first_);
  std::swap(addresses_, other.addresses_);
  std::swap(capacity_, other.capacity_);
  pieces_.swap(other.pieces_);
}

}  // namespace keyrow::gpu
