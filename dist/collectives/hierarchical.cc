#include "dist/collectives/hierarchical.h"

#include <algorithm>
#include <array>
#include <bit>

// Tensors go through a staging area a piece at a time, so any count works and the memory is
// bounded. While one piece crosses the network, the next is prepared and the last is handed out.
// Where nodes are uneven, places that belong to no member hold junk, which is moved and never read.
namespace lockstep {
namespace {

constexpr int64_t kRegionBytes = kStagingBytes / 4;

// The elements in a piece, such that `cells` pieces fit in a region.
int64_t PieceLength(DType dtype, int64_t cells) {
  const auto length =
      static_cast<int64_t>(std::bit_floor<uint64_t>(kRegionBytes / SizeOf(dtype) / cells));
  LS_CHECK(length > 0);
  return length;
}

// A run of each member's part, and the two regions of staging memory that it may use.
struct Piece {
  Tensor Of(const Tensor& parts, int member, int members) const {
    return parts.Part(member, members).Rows(first, count);
  }
  // `cells` runs of this piece's length, from cell `at` of a region.
  Tensor Cells(int region, int64_t at, int64_t cells = 1) const {
    return regions[region].Rows(at * count, cells * count);
  }

  int64_t first;
  int64_t count;
  std::array<Tensor, 2> regions;
};

using Stage = std::function<void(const Piece&, Stream&)>;

void Copy(const Tensor& from, const Tensor& to, Stream& stream) {
  stream.Copy(to.data(), from.data(), from.bytes());
}

class Hierarchical : public Communicator {
 public:
  Hierarchical(const World& members, const NodeMap& map, bool by_size, Device& device,
               Traffic& traffic)
      : Communicator(members),
        map_(map),
        seat_(map.seats[members.rank()]),
        by_size_(by_size),
        flat_(ConnectFlat(members, device.kind(), traffic)),
        node_(ConnectFlat(members.Split(seat_.node), device.kind(), traffic, Level::kNode)),
        staging_(device.Allocate(kStagingBytes)),
        prepared_(device.NewEvent()),
        crossed_{device.NewEvent(), device.NewEvent()} {
    LS_CHECK(staging_ && "no memory to stage hierarchical collectives");
    // All rails list the nodes in one order.
    const World rail =
        members.Rearranged(seat_.node, members.node()).Split(std::min(seat_.local, map.rails));
    if (seat_.local < map.rails) rail_ = ConnectFlat(rail, device.kind(), traffic, Level::kRail);
    if (device.kind() == DeviceKind::kCuda || World::AllowsThreads())
      network_ = device.NewStream(Device::Purpose::kNetwork);
  }

  std::string Fault() const override {
    return flat_->Fault() + node_->Fault() + (rail_ ? rail_->Fault() : "");
  }

  // Each rail sums its share of a piece.
  void AllReduce(const Tensor& in, const Tensor& out, Stream& stream) override {
    if (!Chosen(Collective::kAllReduce, in)) return flat_->AllReduce(in, out, stream);
    const auto span = [&](const Tensor& t, const Piece& p) {
      return t.Flat().Rows(p.first * map_.rails,
                           std::min(p.count * map_.rails, t.size() - p.first * map_.rails));
    };
    const auto all = [&](const Piece& p) { return p.Cells(0, 0, node_->size()); };
    const auto own = [&](const Piece& p) { return p.Cells(1, 0); };
    // A piece that fills the node's parts exactly needs no staging.
    const auto fits = [&](const Piece& p) { return span(in, p).rows == all(p).rows; };
    const Stage before = [&](const Piece& p, Stream& s) {
      if (!fits(p)) Copy(span(in, p), all(p), s);
      node_->ReduceScatter(fits(p) ? span(in, p) : all(p), own(p), s);
    };
    const Stage across = [&](const Piece& p, Stream& s) { rail_->AllReduce(own(p), own(p), s); };
    const Stage after = [&](const Piece& p, Stream& s) {
      node_->AllGather(own(p), fits(p) ? span(out, p) : all(p), s);
      if (!fits(p)) Copy(all(p).Rows(0, span(out, p).rows), span(out, p), s);
    };
    InPieces(in.dtype, CeilDiv(in.size(), map_.rails), map_.largest, before, across, after, stream);
  }

  void ReduceScatter(const Tensor& parts, const Tensor& out, Stream& stream) override {
    if (!Chosen(Collective::kReduceScatter, parts)) return flat_->ReduceScatter(parts, out, stream);
    const Stage before = [&](const Piece& p, Stream& s) {
      for (int m = 0; m < size(); ++m)
        Copy(p.Of(parts.Flat(), m, size()), p.Cells(0, CellOf(m)), s);
      node_->ReduceScatter(OfAllRails(p, 0), OfRail(p, 1), s);
    };
    const Stage across = [&](const Piece& p, Stream& s) {
      rail_->ReduceScatter(OfRail(p, 1), p.Cells(0, 0, map_.slots()), s);
    };
    const Stage after = [&](const Piece& p, Stream& s) {
      TradeSlots(p.Cells(0, 0, map_.slots()), /*outwards=*/true, s);
      Copy(p.Cells(0, 0), p.Of(out.Flat(), 0, 1), s);
    };
    InPieces(out.dtype, out.size(), map_.largest * RailCells(), before, across, after, stream);
  }

  void AllGather(const Tensor& in, const Tensor& parts, Stream& stream) override {
    if (!Chosen(Collective::kAllGather, parts)) return flat_->AllGather(in, parts, stream);
    const Stage before = [&](const Piece& p, Stream& s) {
      Copy(p.Of(in.Flat(), 0, 1), p.Cells(0, 0), s);
      TradeSlots(p.Cells(0, 0, map_.slots()), /*outwards=*/false, s);
    };
    const Stage across = [&](const Piece& p, Stream& s) {
      rail_->AllGather(p.Cells(0, 0, map_.slots()), OfRail(p, 1), s);
    };
    const Stage after = [&](const Piece& p, Stream& s) {
      node_->AllGather(OfRail(p, 1), OfAllRails(p, 0), s);
      for (int m = 0; m < size(); ++m)
        Copy(p.Cells(0, CellOf(m)), p.Of(parts.Flat(), m, size()), s);
    };
    InPieces(in.dtype, in.size(), map_.largest * RailCells(), before, across, after, stream);
  }

  // A rail's driver collects all that its node has for the rail, so one message goes to each other
  // node.
  void AllToAll(const Tensor& in, const Tensor& out, Stream& stream) override {
    if (!Chosen(Collective::kAllToAll, in)) return flat_->AllToAll(in, out, stream);
    const int slots = map_.slots();
    const int64_t cells = map_.largest * RailCells();
    // On the network, cells are laid out [node][sender on its node][slot].
    const auto crossing = [&](int node, int sender) {
      return (int64_t{node} * map_.largest + sender) * slots;
    };
    const Stage before = [&](const Piece& p, Stream& s) {
      for (int m = 0; m < size(); ++m) Copy(p.Of(in.Flat(), m, size()), p.Cells(0, CellOf(m)), s);
      node_->AllToAll(OfAllRails(p, 0), OfAllRails(p, 1), s);
      for (int i = 0; rail_ && i < node_->size() * map_.nodes; ++i) {
        Copy(p.Cells(1, i * slots, slots),
             p.Cells(0, crossing(i % map_.nodes, i / map_.nodes), slots), s);
      }
    };
    const Stage across = [&](const Piece& p, Stream& s) {
      rail_->AllToAll(p.Cells(0, 0, cells), p.Cells(1, 0, cells), s);
    };
    const Stage after = [&](const Piece& p, Stream& s) {
      for (int i = 0; rail_ && i < slots * size(); ++i) {
        const NodeMap::Seat& sender = map_.seats[i % size()];
        Copy(p.Cells(1, crossing(sender.node, sender.local) + i / size()), p.Cells(0, i), s);
      }
      TradeSlots(p.Cells(0, 0, slots * size()), /*outwards=*/true, s);
      for (int m = 0; m < size(); ++m) Copy(p.Cells(0, m), p.Of(out.Flat(), m, size()), s);
    };
    InPieces(in.dtype, in.size() / size(), cells, before, across, after, stream);
  }

  void SendRecv(const std::vector<Transfer>& transfers, Stream& stream) override {
    flat_->SendRecv(transfers, stream);
  }

 private:
  bool Chosen(Collective collective, const Tensor& larger) const {
    return !by_size_ || PrefersHierarchical(collective, larger.bytes(), map_);
  }

  // Within a node, the members' cells are laid out [rail][node][slot].
  int64_t RailCells() const { return int64_t{map_.nodes} * map_.slots(); }
  int64_t CellOf(int member) const {
    const NodeMap::Seat& seat = map_.seats[member];
    return map_.Rail(seat) * RailCells() + seat.node * map_.slots() + map_.Slot(seat);
  }
  Tensor OfRail(const Piece& p, int region) const { return p.Cells(region, 0, RailCells()); }
  Tensor OfAllRails(const Piece& p, int region) const {
    return p.Cells(region, 0, node_->size() * RailCells());
  }

  // Moves data between a driver's later slots and the members that ride in them, who use slot 0.
  void TradeSlots(const Tensor& slots, bool outwards, Stream& stream) {
    std::vector<Transfer> transfers;
    if (!rail_) transfers.push_back({map_.Rail(seat_), !outwards, slots.Part(0, map_.slots())});
    for (int rider = seat_.local + map_.rails; rail_ && rider < node_->size();
         rider += map_.rails) {
      transfers.push_back({rider, outwards, slots.Part(rider / map_.rails, map_.slots())});
    }
    if (!transfers.empty()) node_->SendRecv(transfers, stream);
  }

  // Covers `count` elements with pieces so short that `cells` of them fit in a region. Only the
  // drivers of rails run `across`.
  void InPieces(DType dtype, int64_t count, int64_t cells, const Stage& before, const Stage& across,
                const Stage& after, Stream& stream) {
    const int64_t length = PieceLength(dtype, cells);
    const Tensor staging = Tensor::Dense(dtype, kStagingBytes / SizeOf(dtype), 1, staging_.get());
    const auto piece = [&](int64_t i) {
      return Piece{i * length,
                   std::min(length, count - i * length),
                   {staging.Part(i % 2 * 2, 4), staging.Part(i % 2 * 2 + 1, 4)}};
    };
    Stream& network = network_ ? *network_ : stream;
    const int64_t pieces = CeilDiv(count, length);
    for (int64_t i = 0; i <= pieces; ++i) {
      if (i < pieces) {
        before(piece(i), stream);
        stream.Record(*prepared_);
        network.Wait(*prepared_);
        if (rail_) across(piece(i), network);
        network.Record(*crossed_[i % 2]);
      }
      if (i > 0) {
        stream.Wait(*crossed_[(i - 1) % 2]);
        after(piece(i - 1), stream);
      }
    }
  }

  NodeMap map_;
  NodeMap::Seat seat_;
  bool by_size_;
  std::unique_ptr<Communicator> flat_;
  std::unique_ptr<Communicator> node_;
  std::unique_ptr<Communicator> rail_;  // only on its driver
  std::shared_ptr<Stream> network_;     // absent if MPI allows one thread at a time
  Memory staging_;
  std::unique_ptr<Event> prepared_;
  std::array<std::unique_ptr<Event>, 2> crossed_;
};

}  // namespace

std::unique_ptr<Communicator> ConnectHierarchical(const World& members, const NodeMap& map,
                                                  bool by_size, Device& device, Traffic& traffic) {
  return std::make_unique<Hierarchical>(members, map, by_size, device, traffic);
}

Traffic HierarchicalTraffic(Collective collective, int64_t count, DType dtype, const NodeMap& map) {
  const int64_t members = std::ssize(map.seats);
  const int64_t riders = members - int64_t{map.nodes} * map.rails;
  if (collective == Collective::kAllReduce) {
    const int64_t share = CeilDiv(count, map.rails);
    const int64_t length = PieceLength(dtype, map.largest);
    const auto ring = [&](int64_t n) {
      return 2 * n * SizeOf(dtype) * (map.nodes - 1) / map.nodes;
    };
    return {2 * map.near_pairs * share * SizeOf(dtype),
            (members - riders) * (share / length * ring(length) + ring(share % length))};
  }
  const int64_t part = count / members * SizeOf(dtype);
  const bool all_to_all = collective == Collective::kAllToAll;
  return {
      part * (map.near_pairs * map.nodes * map.slots() + riders * (all_to_all ? members : 1)),
      part * (members - riders) * (map.nodes - 1) * map.slots() * (all_to_all ? map.largest : 1)};
}

}  // namespace lockstep
