# @package _global_
# The constants of the rule paper, with every addition of ours turned off. For comparison: it mostly learns noise.
model:
  words: 200
  dimensions: 128
  background: share
  scales: 1
  iterations: 30
  birth_every: 3
  min_births: 4
  max_births: 18
  images_per_birth: 33
  birth_focus: 0.0
  birth_children: 10
  birth_probability: 0.25
  birth_sigma: 0.033 # a variance of a third of 300 pixels
  incubation: 0
  min_images: 10
  min_share: 1.0
  twin_parts: 1.0
  twin_objects: 1.0
  radius: 0.25
  best_parts: 1000000
  nearest_part: true
  mixed_children: false
  max_copies: 100
  min_members: 10
  significance: 0.0
  focus: 0.0
  burst_likeness: 1.0
features:
  name: sift
solver:
  name: charikar
