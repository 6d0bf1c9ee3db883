"""Times hSO's stages and its whole training on `staged`, and one frame of `tray`, beside OpenCV on the same cores."""

import argparse
import itertools
import resource
import statistics
from pathlib import Path

import cv2
import torch
from timing import timed

import hstorch
from hstorch.features.factory import choose_extractor
from hstorch.hso.discovery.clusters import rigid_clusters
from hstorch.hso.discovery.pairs import choose_pairs, link_pairs
from hstorch.hso.discovery.tracks import merge_tracks, track_graph
from hstorch.hso.localise.observation import localise
from hstorch.hso.localise.proposals import propose
from hstorch.hso.training_set import read_training_set
from hstorch.images.collection import Collection
from hstorch.images.demo_scenes import demo_scene
from hstorch.pipeline import Job
from hstorch.runtime.devices import resolve_device

PEER_POINTS = 2000  # fewer than ours, which favours the peer


def peer_features(path):
    return cv2.SIFT_create(PEER_POINTS).detectAndCompute(cv2.imread(str(path), cv2.IMREAD_GRAYSCALE), None)[1]


def peer_matches(pairs):
    return sum(len(cv2.BFMatcher().knnMatch(first, second, 2)) for first, second in pairs)


def training(paths, device):
    hstorch.learn_hso(paths[:4], device=device, features="sift")  # loads compiled code
    descriptors, sift = timed(lambda: [peer_features(path) for path in paths])
    _, matching = timed(peer_matches, itertools.combinations(descriptors, 2))
    model, whole = timed(hstorch.learn_hso, paths, features="sift", device=device)

    settings, stages = model.settings, {}
    images, extractor = Collection.of(paths), choose_extractor("sift", "hso")
    training_set, stages["decoding and features"] = timed(read_training_set, images, extractor, settings, Job(), device)
    batch, pairs = training_set.batch, choose_pairs(len(paths), settings.partners, torch.Generator().manual_seed(0))
    links, stages[f"matching {len(pairs)} pairs"] = timed(link_pairs, batch.points, pairs, settings, Job())
    tracks, stages["tracks"] = timed(merge_tracks, links, *batch.points.valid.shape)
    (_, *graph), stages["consistency graph"] = timed(track_graph, tracks, batch.points, links, settings)
    _, stages["cuts"] = timed(rigid_clusters, *graph, settings.min_mean, settings.max_variance, settings.min_matches)
    proposals, stages["candidates"] = timed(propose, model.scene, batch, settings)
    _, stages["belief propagation"] = timed(
        localise, model.scene, proposals.candidates, batch.held_out, "hso", settings
    )
    for name, seconds in stages.items():
        print(f"  {name}: {seconds:.3f} s")
    peer, features = sift + matching, stages["decoding and features"]
    print(f"training: {whole:.1f} s; OpenCV: {sift:.1f} s of SIFT and {matching:.1f} s of matching")
    print(f"  ratio {whole / peer:.2f}; without features on either side {(whole - features) / matching:.2f}")


def frames(folder, device):
    known = sorted((folder / "train").iterdir())[:30]
    model, descriptors, ratios = (
        hstorch.learn_hso(known, device=device, features="sift"),
        list(map(peer_features, known)),
        [],
    )
    for path in sorted((folder / "test").iterdir())[:7]:
        _, ours = timed(model.inspect, path)
        _, peer = timed(lambda at: peer_matches(itertools.product([peer_features(at)], descriptors)), path)
        ratios.append((ours / peer, ours, peer))
    print("one frame: ratio {:.2f}, {:.3f} s; OpenCV {:.3f} s".format(*statistics.median_low(ratios)))


def scaling(device):
    hstorch.learn_hso(demo_scene(4, 0), device=device, features="sift")
    (few, short), (many, long) = (
        timed(hstorch.learn_hso, demo_scene(n, 0), features="sift", device=device) for n in (30, 300)
    )
    print(f"30 photos: {short:.1f} s, {len(few.names)} objects; 300: {long:.1f} s, {len(many.names)} objects")
    print(f"  ratio {long / short:.1f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds staged and tray")
    parser.add_argument("--device", type=resolve_device, default="auto")
    parser.add_argument("--scaling", action="store_true", help="time 300 generated photos beside 30 instead")
    options = parser.parse_args()
    cv2.setNumThreads(torch.get_num_threads())
    print(f"{options.device}, {torch.get_num_threads()} threads")
    with torch.no_grad():
        if options.scaling:
            scaling(options.device)
        else:
            training(sorted((options.data / "staged/train").iterdir()), options.device)
            frames(options.data / "tray", options.device)
    print(f"peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.2f} GB")
