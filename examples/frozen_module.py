"""A rule model as the frozen first layer of a classifier that is trained on two labelled images a class."""

import torch
from torch import nn
from torch.utils.data import DataLoader
from torchvision.transforms.functional import to_tensor

import hstorch
from hstorch.images.demo import demo_categories


def batches(per_class, seed):
    images = demo_categories(per_class, seed).items
    return DataLoader([(to_tensor(image), number // per_class) for number, image in enumerate(images)], batch_size=8)


device = "cuda" if torch.cuda.is_available() else "cpu"
rules = hstorch.learn_rules(demo_categories(8, seed=0), features="sift", iterations=3)  # no labels
network = nn.Sequential(rules, nn.Linear(rules.embedding_dim, 4)).to(device)
optimiser = torch.optim.Adam(network[1].parameters(), lr=0.2)

for _ in range(5):
    for images, labels in batches(2, seed=1):
        with torch.autocast(device, torch.bfloat16):
            loss = nn.functional.cross_entropy(network(images.to(device)), labels.to(device))
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()

right = [network(images.to(device)).argmax(1).cpu() == labels for images, labels in batches(5, seed=2)]
accuracy = torch.cat(right).float().mean().item()
print(f"accuracy on unseen images: {accuracy:.0%}")
